// The tab of located changes.

import { createNameElement, createPositionFact, showFacts, showStatusNote } from "./details.js";
import { createElement, encodePath, getElement, getThemeColor, setOptions } from "./dom.js";
import { capitalize, formatCount, formatMeters, joinParts } from "./format.js";
import { changes, classes, getObjectClasses, shortenName } from "./survey.js";
import { LASTING, Tab } from "./tab.js";

const REVIEW_LABELS = { confirmed: "✓ Confirmed", rejected: "✕ Rejected" };
const SOURCE_LABELS = { photos: "photos", scans: "scans", both: "photos and scans" };
const MARKER_SHAPES = { added: "up", removed: "down" };
const SORT_ORDERS = {
  importance: () => 0,
  confidence: (change) => -change.confidence,
  size: (change) => -(change.width_m * change.height_m),
  "route order": (change) => change.observations[0]?.pair?.index ?? Number.MAX_SAFE_INTEGER,
};

/** Return a title such as "Added furniture" or "Building → debris". */
export function describeChange(change) {
  const [first = "object", second] = getObjectClasses(change);
  return capitalize(second ? `${first} → ${second}` : `${change.kind} ${first}`);
}

function formatSize({ width_m: width, height_m: height }) {
  return width !== null && height !== null && `${width.toFixed(1)} × ${formatMeters(height)}`;
}

function createCrop(path, label) {
  const crop = createElement("span", { className: "crop", title: label });
  const onerror = () => crop.replaceChildren("no image");
  crop.append(path ? createElement("img", { src: encodePath(path), alt: label, onerror }) : "");
  return crop;
}

export class ChangesTab extends Tab {
  allItems = changes;
  rowHeightPx = 68;
  isSideBySide = true;
  #frameIndex = 0;
  #viewer;
  #map;

  constructor(viewer, map) {
    super("changes", SORT_ORDERS);
    [this.#viewer, this.#map] = [viewer, map];
    const names = new Set([...classes, ...changes.flatMap(getObjectClasses)]);
    setOptions(this.controls.class, [
      [LASTING, "all but transient"],
      ["", "everything"],
      ...[...names].map((name) => [name, name]),
    ]);
    setOptions(this.controls.status, [
      ["", "any"],
      ["unreviewed", "not reviewed"],
      ["confirmed", "confirmed"],
      ["rejected", "rejected"],
    ]);
  }

  /** Whether the class filter selects a change. The progress display counts these. */
  matchesClass(change) {
    const filter = this.controls.class.value;
    return filter === LASTING
      ? !change.transient
      : !filter || getObjectClasses(change).includes(filter);
  }

  createFilter() {
    const status = this.controls.status.value;
    const matchesStatus = (change) => !status || status === (change.review ?? "unreviewed");
    return (change) => matchesStatus(change) && this.matchesClass(change);
  }

  getSearchText(change) {
    const files = change.observations.flatMap(({ pair }) => [pair?.before, pair?.after]);
    return [change.id, describeChange(change), change.review_note, ...files].join("\n");
  }

  getEmptyMessage() {
    if (!changes.length) return "This survey has no located changes. The Pairs tab has its images.";
    if (this.controls.class.value === LASTING && changes.every((change) => change.transient)) {
      return "All changes are transient. Choose “everything” under “Changes in” to list them.";
    }
    return "No change matches these filters.";
  }

  createRow(change) {
    const { kind, review, review_note: note } = change;
    const summary = joinParts(formatSize(change), formatCount(change.observation_count, "view"));
    const status = joinParts(REVIEW_LABELS[review], change.transient && "transient", note);
    return createElement(
      "div",
      { className: `row change-row ${review ?? ""}` },
      createCrop(change.crop_before, "Before"),
      createCrop(change.crop_after, "After"),
      createElement(
        "div",
        {},
        createElement("b", { className: `symbol ${kind}` }, describeChange(change)),
        createElement("small", {}, `#${change.index + 1} · ${summary}`),
        createElement("small", { className: "review-status" }, status),
      ),
    );
  }

  createMarkers() {
    const names = ["added", "removed", "changed", "paper", "ink", "muted"];
    const colors = Object.fromEntries(names.map((name) => [name, getThemeColor(name)]));
    const strokes = { confirmed: colors.ink, rejected: colors.muted };
    const located = this.items.filter((change) => change.point);
    return located.reverse().map((change) => ({
      item: change,
      shape: MARKER_SHAPES[change.kind],
      radiusPx: change.review === "rejected" ? 4 : 6,
      fill: change.review === "rejected" ? colors.paper : (colors[change.kind] ?? colors.changed),
      stroke: strokes[change.review] ?? colors.paper,
    }));
  }

  showDetails(change) {
    const { kind, review, position_error_m: errorM } = change;
    getElement("name").replaceChildren(
      createElement("span", { className: `symbol ${kind}` }, describeChange(change)),
      review ? createElement("mark", { className: review }, REVIEW_LABELS[review]) : "",
      change.transient ? createElement("mark", {}, "transient") : "",
    );
    showStatusNote();
    showFacts({
      ...createPositionFact("Change", change),
      "Position error": errorM !== null && formatMeters(errorM),
      "Width × height": formatSize(change),
      Confidence: change.confidence.toFixed(2),
      "Found in": SOURCE_LABELS[change.source],
      Id: createElement("a", { href: `#${change.id}` }, change.id),
    });
  }

  /** Zoom to a change in one of the pairs that show it, by default the best. */
  showImages(change, frameIndex = 0) {
    this.#frameIndex = frameIndex;
    const { result, box, pair } = change.observations[frameIndex] ?? {};
    const imagePaths = [change.crop_before, change.crop_after];
    if (result) {
      this.#viewer.showPair({ result, box, dates: [pair?.before_date, pair?.after_date] });
    } else if (imagePaths.every(Boolean)) this.#viewer.showPair({ imagePaths });
    else this.#viewer.showMessage("No image shows this change.");
    const { point, position_error_m: errorM } = change;
    this.#map.setSelection({ point, errorM, cameraPoint: pair?.point });
    this.#showFrameButtons(change);
  }

  /** Show the open change in the next pair that has it, or with `step` -1 the previous one. */
  stepFrame(step) {
    const count = this.selectedItem?.observations.length;
    if (count) this.showImages(this.selectedItem, (this.#frameIndex + step + count) % count);
  }

  #showFrameButtons(change) {
    const createButton = ({ pair, result }, index) => {
      const onclick = () => this.showImages(change, index);
      const name = pair?.before ?? result;
      const properties = { onclick, ariaPressed: index === this.#frameIndex };
      return createElement("button", properties, createNameElement(shortenName(name), name));
    };
    const container = getElement("frames");
    const hadFocus = container.contains(document.activeElement);
    const buttons = change.observations.map(createButton);
    const pair = change.observations[this.#frameIndex]?.pair;
    container.replaceChildren(
      createElement("span", {}, `Shown in ${formatCount(buttons.length, "pair")}`),
      createElement("div", {}, ...buttons),
      pair ? createElement("a", { href: `#${pair.id}` }, "Open this pair") : "",
    );
    buttons[this.#frameIndex]?.scrollIntoView({ block: "nearest", inline: "nearest" });
    if (hadFocus) buttons[this.#frameIndex]?.focus();
  }
}
