// The review controls: decisions on the open change, progress, export and import.

import { describeChange } from "./changes-tab.js";
import { DecisionStore, parseDecisionFile } from "./decisions.js";
import { createElement, downloadText, getElement, setOptions, showNotification } from "./dom.js";
import { serializeCsv, serializeGeoJson } from "./export.js";
import { formatCount, formatInteger, joinParts } from "./format.js";
import { changes, classes, getClassProperties, transientClasses } from "./survey.js";

const MAX_LISTED_ORPHAN_COUNT = 500;

/** Return the local time in a form that suits a file name, so that exports sort by age. */
function formatTimestamp() {
  const localTime = new Date(Date.now() - 60_000 * new Date().getTimezoneOffset());
  return localTime.toISOString().slice(0, 19).replace("T", "-").replaceAll(":", "");
}

function createOrphanItem([id, decisions]) {
  const { latitude, longitude } = decisions[0];
  const position = latitude !== null && `at ${latitude}, ${longitude}`;
  const values = decisions.map(({ property, value }) => `${property}: ${value}`);
  return createElement(
    "li",
    {},
    createElement("code", {}, id),
    ` ${joinParts(position, ...values)}`,
  );
}

export class ReviewControls {
  #store;
  #tab;
  #openChange;
  #editedNote = null; // the change whose note has been edited since the field got the focus
  #hasReportedStorageError = false;

  /** `onUpdate()` is called after decisions change. `openChange(change)` must display one. */
  constructor(changesTab, { onUpdate, openChange }) {
    [this.#tab, this.#openChange] = [changesTab, openChange];
    this.#store = new DecisionStore(onUpdate);
    getElement("confirm").onclick = () => this.setReview("confirmed");
    getElement("reject").onclick = () => this.setReview("rejected");
    getElement("clear-review").onclick = () => this.setReview(null);
    getElement("class").onchange = ({ target }) => this.setClass(target.value);
    getElement("undo").onclick = () => this.undo();
    this.#addNoteHandlers();
    this.#addFileHandlers();
    addEventListener("beforeunload", (event) => {
      // An export may have been canceled in the save dialog, which a page cannot detect.
      if (this.#store.hasStorageError && !this.#store.isEmpty) event.preventDefault();
    });
  }

  /** Confirm or reject the open change and open the next unreviewed one, or with null, clear it. */
  setReview(review) {
    const change = this.#tab.selectedItem;
    if (!change) return;

    this.#store.setProperties(change, { review });
    if (!review) return;
    const { preceding, following } = this.#tab.splitAtSelection();
    const next = [...following, ...preceding].find((candidate) => !candidate.review);
    if (next) this.#openChange(next);
    else
      showNotification("Every change in this list is reviewed. Choose Export to hand them over.");
  }

  /** Correct the class of the open change. The class also decides whether it is transient. */
  setClass(name) {
    const change = this.#tab.selectedItem;
    if (!change || !name) return;
    const values = Object.fromEntries(getClassProperties(change).map((key) => [key, name]));
    this.#store.setProperties(change, { ...values, transient: transientClasses.includes(name) });
  }

  undo() {
    if (!this.#store.canUndo) return;
    this.#editedNote = null;
    const change = this.#store.undo();
    if (change) this.#openChange(change);
    showNotification(
      `Undid ${change ? `the last edit of #${change.index + 1}, ${describeChange(change)}` : "the import"}.`,
    );
  }

  /** Show the decisions of the open change. */
  showChange(change) {
    getElement("confirm").ariaPressed = change.review === "confirmed";
    getElement("reject").ariaPressed = change.review === "rejected";
    getElement("clear-review").disabled = !change.review;
    const className = change[getClassProperties(change)[0]] ?? "";
    const options = classes.map((name, index) => [name, `${name} (${index + 1})`]);
    if (!classes.includes(className)) options.push([className, className || "unknown"]);
    setOptions(getElement("class"), options);
    getElement("class").value = className;
    if (this.#editedNote !== change) getElement("note").value = change.review_note ?? "";
  }

  /** Show the counts in the header. */
  showProgress() {
    const counted = changes.filter((change) => this.#tab.matchesClass(change));
    const { confirmed = [], rejected = [] } = Object.groupBy(counted, (change) => change.review);
    const remainingCount = counted.length - confirmed.length - rejected.length;
    getElement("remaining").textContent =
      `${formatInteger(remainingCount)} of ${formatInteger(counted.length)} left`;
    const hiddenCount = changes.length - counted.length;
    getElement("review-counts").textContent = joinParts(
      `${formatInteger(confirmed.length)} confirmed`,
      `${formatInteger(rejected.length)} rejected`,
      hiddenCount && `${formatInteger(hiddenCount)} hidden`,
    );
    for (const [index, group] of [confirmed, rejected].entries()) {
      const percent = (100 * group.length) / (counted.length || 1);
      getElement("progress-bar").children[index].style.width = `${percent}%`;
    }
    const showCount = (id, count, label) =>
      Object.assign(getElement(id), {
        hidden: !count,
        textContent: `${formatInteger(count)} ${label}`,
      });
    showCount("unexported", this.#store.countUnexported(), "not exported");
    showCount("show-orphans", this.#store.getOrphans().size, "without a change");
    getElement("undo").disabled = !this.#store.canUndo;
    getElement("export-decisions").disabled = this.#store.isEmpty;
    const hasConfirmed = changes.some((change) => change.review === "confirmed");
    getElement("export-csv").disabled = getElement("export-geojson").disabled = !hasConfirmed;
    if (this.#store.hasStorageError && !this.#hasReportedStorageError) {
      this.#hasReportedStorageError = true;
      const text = "This browser cannot store decisions. Export them before you close the page.";
      showNotification(text, { isError: true });
    }
  }

  #addNoteHandlers() {
    const note = getElement("note");
    note.oninput = () => {
      const change = this.#tab.selectedItem;
      const continuesStep = this.#editedNote === change;
      const text = note.value.trim().toWellFormed() || null;
      if (text === change.review_note) return;
      this.#editedNote = change;
      this.#store.setProperties(change, { review_note: text }, { continuesStep });
    };
    note.onblur = () => {
      this.#editedNote = null;
    };
    note.onkeydown = (event) => {
      if (!["Enter", "Escape"].includes(event.key) || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      note.blur();
    };
  }

  #addFileHandlers() {
    const getConfirmed = () => changes.filter((change) => change.review === "confirmed");
    const exportFile = (stem, suffix, type, text) => {
      const name = `${stem}-${formatTimestamp()}.${suffix}`;
      downloadText(name, type, text);
      getElement("export-menu").hidePopover();
      showNotification(`Exported ${name}`);
    };
    getElement("export-decisions").onclick = getElement("unexported").onclick = () =>
      exportFile("decisions", "json", "application/json", this.#store.exportDecisions());
    getElement("export-csv").onclick = () =>
      exportFile("confirmed-changes", "csv", "text/csv", serializeCsv(getConfirmed()));
    getElement("export-geojson").onclick = () =>
      exportFile(
        "confirmed-changes",
        "geojson",
        "application/geo+json",
        serializeGeoJson(getConfirmed()),
      );
    getElement("import").onclick = () => getElement("import-file").click();
    getElement("import-file").onchange = async ({ target }) => {
      await this.#importFiles([...target.files]);
      target.value = "";
    };
    getElement("orphans").onbeforetoggle = () => {
      const orphans = [...this.#store.getOrphans()];
      const omittedCount = orphans.splice(MAX_LISTED_ORPHAN_COUNT).length;
      const remainder = omittedCount ? createElement("li", {}, `and ${omittedCount} more`) : "";
      getElement("orphan-list").replaceChildren(...orphans.map(createOrphanItem), remainder);
    };
  }

  async #importFiles(files) {
    const logs = [];
    for (const file of files) {
      try {
        logs.push(parseDecisionFile(await file.text()));
      } catch (error) {
        showNotification(`Nothing was imported: ${file.name} ${error.message}.`, { isError: true });
        return;
      }
    }
    const { updatedCount, conflictCount, orphanCount } = this.#store.importDecisions(logs.flat());
    const sentences = [
      `Imported new decisions on ${formatCount(updatedCount, "change")}.`,
      conflictCount &&
        `On ${formatCount(conflictCount, "change")} they differ from yours, and the later decision applies.`,
      orphanCount && `Those on ${formatCount(orphanCount, "change")} outside this survey are kept.`,
    ];
    showNotification(sentences.filter(Boolean).join(" "), {
      isError: conflictCount + orphanCount > 0,
    });
  }
}
