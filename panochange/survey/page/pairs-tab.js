// The tab of image pairs, which also lists the files that are in no pair.

import { describeChange } from "./changes-tab.js";
import { createNameElement, createPositionFact, showFacts, showStatusNote } from "./details.js";
import { createElement, encodePath, getElement, getThemeColor, setOptions } from "./dom.js";
import {
  apportionShare,
  formatBearing,
  formatInteger,
  formatMeters,
  formatPercent,
  joinParts,
} from "./format.js";
import { classes, pairs, shortenName, transientClasses, unpairedFiles } from "./survey.js";
import { LASTING, Tab } from "./tab.js";

export const STATUS_LABELS = {
  ok: "compared",
  low_confidence: "low confidence",
  no_match: "no match",
  failed: "failed",
  pending: "not compared yet",
  unpaired: "unpaired",
};
// From no change to the most: gray, then yellow to red with decreasing lightness.
const COLOR_RAMP = ["#aab4c0", "#f2d974", "#f7bd4f", "#f59b37", "#ec7427", "#d94c1f", "#b8261c"];
const MIN_RAMP_SHARE = 0.05; // the top of the ramp is at least this, so that noise stays pale

/** Return `[name, share]` of each class of a pair, largest first, adding up to `changed_share`. */
function getClassShares(pair) {
  const names = classes.filter((name) => pair[`${name}_share`] > 0);
  const weights = names.map((name) => pair[`${name}_share`]);
  const unclassifiedShare = weights.reduce((rest, share) => rest - share, pair.changed_share);
  if (unclassifiedShare > 5e-5) {
    names.push(null);
    weights.push(unclassifiedShare);
  }
  const shares = apportionShare(pair.changed_share, weights);
  return names.map((name, index) => [name, shares[index]]).sort((a, b) => b[1] - a[1]);
}

/**
 * Return `{region, label, share}` for each outline, grouped by class. The shares of a class add up
 * to its total. Where regions have no classes, they add up to the pair's total.
 */
function apportionRegions(pair, { regions, hasClasses }) {
  const classShares = getClassShares(pair);
  const regionsByClass = Map.groupBy(regions, (region) => region.class);
  const isSplitByClass =
    hasClasses && classShares.every(([name, share]) => !share || regionsByClass.has(name));
  const groups = isSplitByClass
    ? classShares.map(([name, share]) => [name, share, regionsByClass.get(name) ?? []])
    : [[null, pair.changed_share, regions]];
  return groups.flatMap(([name, total, members]) => {
    const weights = members.map((region) => region.share / pair.valid_share);
    const entries = members.map((region, index) => ({
      region,
      label: name ?? `outline ${index + 1}`,
    }));
    if (!hasClasses && regions.length < pair.regions) {
      entries.push({ label: `${pair.regions - regions.length} smaller ones` });
      weights.push(
        Math.max(
          0,
          weights.reduce((rest, weight) => rest - weight, total),
        ),
      );
    }
    const shares = apportionShare(total, weights);
    return entries.map((entry, index) => ({ ...entry, share: shares[index] }));
  });
}

export class PairsTab extends Tab {
  allItems = [...pairs, ...unpairedFiles];
  rowHeightPx = 48;
  isSideBySide = false;
  /** The number of items with each status. */
  statusCounts = {};
  #maxShare = MIN_RAMP_SHARE;
  #viewer;
  #map;

  constructor(viewer, map) {
    super("pairs", {
      // A location without a match may have been destroyed, so it comes first.
      "most change": (pair) => (pair.status === "no_match" ? -2 : -(pair.listedShare ?? -1)),
      "route order": () => 0,
      "camera distance": (pair) => -(pair.distance_m ?? -1),
      "weakest match": (pair) => pair.match_confidence ?? 2,
    });
    [this.#viewer, this.#map] = [viewer, map];
    for (const { status } of this.allItems) {
      this.statusCounts[status] = (this.statusCounts[status] ?? 0) + 1;
    }
    const statuses = Object.entries(STATUS_LABELS).filter(([status]) => this.statusCounts[status]);
    setOptions(this.controls.status, [
      ["", "any"],
      ...statuses.map(([key, label]) => [
        key,
        `${label} (${formatInteger(this.statusCounts[key])})`,
      ]),
    ]);
    const names = classes.filter((name) => pairs.some((pair) => pair[`${name}_share`] > 0));
    setOptions(this.controls.class, [
      ...(names.length ? [[LASTING, "all but transient"]] : []),
      ["", "everything"],
      ...names.map((name) => [name, name]),
    ]);
    getElement("color-ramp").style.background = `linear-gradient(to right, ${COLOR_RAMP})`;
  }

  applyFilters() {
    const filter = this.controls.class.value;
    const column = `${filter || "changed"}_share`;
    this.#maxShare = MIN_RAMP_SHARE;
    for (const pair of pairs) {
      pair.listedShare = pair.changed_share === null ? null : (pair[column] ?? 0);
      this.#maxShare = Math.max(this.#maxShare, pair.listedShare);
    }
    const isClassFilter = classes.includes(filter);
    getElement("solid-outline-label").textContent = isClassFilter ? filter : "changed";
    getElement("color-ramp-end").textContent = `${Math.round(100 * this.#maxShare)} % changed`;
    super.applyFilters();
  }

  createFilter() {
    const status = this.controls.status.value;
    const needsShare = classes.includes(this.controls.class.value);
    return (item) =>
      (status ? item.status === status : item.index < pairs.length) &&
      (!needsShare || item.listedShare !== 0);
  }

  getSearchText(item) {
    return `${item.before}\n${item.after ?? ""}`;
  }

  getEmptyMessage() {
    return "No pair matches these filters.";
  }

  createRow(item) {
    const isCompared = Number.isFinite(item.listedShare);
    const bar = createElement("i");
    if (isCompared) {
      const [color, end] = [this.#getColor(item), `${100 * this.#getRampPosition(item)}%`];
      bar.style.background = `linear-gradient(to right, ${color} ${end}, var(--border) 0)`;
    }
    const value = isCompared
      ? formatPercent(this.#getDisplayedShare(item))
      : STATUS_LABELS[item.status];
    return createElement(
      "div",
      { className: `row pair-row ${item.status}` },
      createNameElement(shortenName(item.before), item.before),
      createElement("b", {}, value),
      createElement(
        "small",
        {},
        joinParts(`#${item.index + 1}`, isCompared ? this.#summarize(item) : item.note),
      ),
      bar,
    );
  }

  createMarkers() {
    const [muted, noMatch, failed] = ["muted", "no_match", "failed"].map(getThemeColor);
    const createMarker = (item) => {
      if (item.status === "no_match")
        return { item, shape: "diamond", radiusPx: 6, fill: noMatch, z: 3 };
      if (item.status === "failed")
        return { item, shape: "square", radiusPx: 5, fill: failed, z: 2 };
      if (!Number.isFinite(item.listedShare)) return { item, radiusPx: 2.5, fill: muted, z: -1 };
      return { item, radiusPx: 5, fill: this.#getColor(item), z: item.listedShare };
    };
    return this.items
      .filter((item) => item.point)
      .map(createMarker)
      .sort((a, b) => a.z - b.z);
  }

  showDetails(item) {
    const { distance_m: distanceM, bearing_deg: bearingDeg } = item;
    const north = item.north === "magnetic" ? ", magnetic" : "";
    getElement("name").replaceChildren(createNameElement(item.before));
    showStatusNote(
      item.note ? `${STATUS_LABELS[item.status]}: ${item.note.replace(/^no match: /, "")}` : "",
      item.status,
    );
    showFacts({
      ...createPositionFact("Camera", item),
      "Cameras apart": Number.isFinite(distanceM) && formatMeters(distanceM),
      "Largest change": Number.isFinite(bearingDeg) && formatBearing(bearingDeg) + north,
      "Image match": item.match_confidence?.toFixed(2),
      "Later image": item.after && createNameElement(item.after),
      Result:
        item.result &&
        createElement(
          "a",
          { href: `${encodePath(item.result)}/`, target: "_blank", title: item.result },
          "Files",
        ),
      Drive: item.drive,
    });
    getElement("class-totals").replaceChildren(...this.#describeTotals(item));
  }

  async showImages(item) {
    this.#map.setSelection({ point: item.point, bearingDeg: item.bearing_deg });
    const links = [...(item.changes ?? [])].map((change) =>
      createElement(
        "a",
        { href: `#${change.id}`, className: `symbol ${change.kind}` },
        `${describeChange(change)} #${change.index + 1}`,
      ),
    );
    getElement("regions").replaceChildren(...links);
    if (!item.result)
      return this.#viewer.showMessage("No images, because there was no comparison.");
    const select = (outlines) => this.#selectRegions(item, outlines);
    const outlines = await this.#viewer.showPair({
      result: item.result,
      dates: [item.before_date, item.after_date],
      selectRegions: select,
    });
    if (!outlines || item.changed_share === null) return;
    const buttons = apportionRegions(item, outlines).map((entry) =>
      this.#createRegionButton(entry),
    );
    getElement("regions").replaceChildren(...buttons, ...links);
  }

  /** Return the regions of a pair that the class filter selects. */
  #selectRegions(pair, { regions, hasClasses }) {
    const filter = this.controls.class.value;
    if (!filter) return regions;
    if (filter === LASTING)
      return regions.filter((region) => !transientClasses.includes(region.class));
    if (hasClasses || !pair[`${filter}_share`])
      return regions.filter((region) => region.class === filter);
    // A version 1 region names only its commonest classes, so any region may contain this one.
    const named = regions.filter(({ before, after }) => before === filter || after === filter);
    return named.length ? named : regions;
  }

  #createRegionButton({ region, label, share }) {
    const button = createElement(
      "button",
      { disabled: !region },
      `${label}: `,
      createElement("b", {}, formatPercent(share)),
    );
    if (!region) return button;
    return Object.assign(button, {
      title: joinParts(region.kind, "Zoom to this outline"),
      onclick: () => this.#viewer.zoomToBox(region.box),
      onpointerenter: () => this.#viewer.drawOutlines(region),
      onpointerleave: () => this.#viewer.drawOutlines(),
    });
  }

  #describeTotals(pair) {
    if (!Number.isFinite(pair.changed_share)) return [];
    const classShares = getClassShares(pair);
    const terms = classShares.map(([name, share]) => `${name ?? "other"} ${formatPercent(share)}`);
    const sum = classShares.some(([name]) => name) ? ` = ${terms.join(" + ")}` : "";
    const lastingShare = classShares.reduce(
      (sum, [name, share]) => sum + (transientClasses.includes(name) ? 0 : share),
      0,
    );
    const notes = joinParts(
      pair.lasting_share < pair.changed_share &&
        `${formatPercent(lastingShare)} without transient classes`,
      `percentages are of the compared area, ${Math.round(100 * pair.valid_share)} % of the image`,
    );
    return [
      createElement("b", {}, `Changed ${formatPercent(pair.changed_share)}`),
      sum,
      createElement("small", {}, ` (${notes})`),
    ];
  }

  /** Return the `[name, share]` entries of `getClassShares` that the class filter selects. */
  #getListedClassShares(pair) {
    const filter = this.controls.class.value;
    const isListed = ([name]) =>
      filter === LASTING ? !transientClasses.includes(name) : !filter || name === filter;
    return getClassShares(pair).filter(isListed);
  }

  /** As `listedShare`, but rounded as in the detail panel. */
  #getDisplayedShare(pair) {
    return this.#getListedClassShares(pair).reduce((sum, [, share]) => sum + share, 0);
  }

  #summarize(pair) {
    const names = this.#getListedClassShares(pair).map(([name]) => name);
    return joinParts(
      pair.status === "low_confidence" && STATUS_LABELS.low_confidence,
      names.filter(Boolean).slice(0, 2).join(", "),
    );
  }

  #getRampPosition(pair) {
    return Math.sqrt(pair.listedShare / this.#maxShare);
  }

  #getColor(pair) {
    return COLOR_RAMP[Math.round(this.#getRampPosition(pair) * (COLOR_RAMP.length - 1))];
  }
}
