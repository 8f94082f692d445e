// Review decisions: their effect on the changes, undo, and their storage in the browser.
// decisions.py defines the file format. For each change and property, the latest one applies.

import { getElement } from "./dom.js";
import { changesById, surveyId, title } from "./survey.js";

const FORMAT_VERSION = 1;
// All pages on disk may share one localStorage, and different surveys may have the same title.
const STORAGE_PREFIX = `panochange/${JSON.stringify(title)}/`;
const isOptionalText = (value) => value === null || typeof value === "string";
const VALIDATORS = new Map([
  ["review", (value) => [null, "confirmed", "rejected"].includes(value)],
  ["review_note", isOptionalText],
  ["class_before", isOptionalText],
  ["class_after", isOptionalText],
  ["transient", (value) => typeof value === "boolean"],
]);

const getKey = ({ id, property }) => `${STORAGE_PREFIX}${id}/${property}`;
const isLater = (decision, other) => !other || Date.parse(decision.time) > Date.parse(other.time);

const isOfThisSurvey = (stored) => changesById.has(stored.id) || stored.surveyId === surveyId;

function isValidDecision(entry) {
  return (
    typeof entry?.id === "string" &&
    VALIDATORS.get(entry.property)?.(entry.value) &&
    /^\d{4}-.*(Z|[+-]\d\d:\d\d)$/.test(entry.time) &&
    Number.isFinite(Date.parse(entry.time)) &&
    [entry.longitude ?? 0, entry.latitude ?? 0].every(Number.isFinite)
  );
}

/** Return the decisions in the text of a decision file, or throw an Error that names the cause. */
export function parseDecisionFile(text) {
  let content = null;
  try {
    content = JSON.parse(text);
  } catch {
    // Reported below.
  }
  if (content?.format_version > FORMAT_VERSION) {
    throw new Error("was written by a newer panochange");
  }
  if (!Array.isArray(content?.decisions)) {
    throw new Error("is not a decision file. Choose Export, then Decisions, to write one");
  }
  const invalidIndex = content.decisions.findIndex((entry) => !isValidDecision(entry));
  if (invalidIndex >= 0) throw new Error(`has an invalid decision, number ${invalidIndex + 1}`);
  return content.decisions.map(selectFileFields);
}

function selectFileFields({ id, property, value, time, longitude = null, latitude = null }) {
  return { id, property, value, time, longitude, latitude };
}

/** Holds the decisions in effect, and writes their values into the survey's changes. */
export class DecisionStore {
  /** Whether a write to localStorage has failed, so that a reload would lose decisions. */
  hasStorageError = false;
  #decisions = new Map(); // by storage key; one that is in no file yet has `isUnexported`
  #detectedValues = new Map(); // by storage key, the value before any decision
  #undoStack = [];
  #onUpdate;

  /** `onUpdate` is called after any change of state, including one in another browser tab. */
  constructor(onUpdate) {
    this.#onUpdate = onUpdate;
    for (const decision of JSON.parse(getElement("decisions").textContent)) {
      this.#apply(decision, decision);
    }
    this.#accessStorage((storage) => {
      for (const key of Object.keys(storage).filter((key) => key.startsWith(STORAGE_PREFIX))) {
        const decision = JSON.parse(storage.getItem(key));
        if (!isOfThisSurvey(decision)) continue;
        const merged = this.#decisions.get(key);
        if (isLater(decision, merged)) this.#apply(decision, decision);
        else if (!isLater(merged, decision)) storage.removeItem(key);
      }
    });
    addEventListener("storage", ({ key, oldValue, newValue }) => {
      if (!key?.startsWith(STORAGE_PREFIX)) return;
      const decision = JSON.parse(newValue);
      const target = decision ?? JSON.parse(oldValue);
      // The other tab removes a decision when it is undone, and also once the survey has it.
      if (!isOfThisSurvey(target) || !(decision || target.isUnexported)) return;
      if (decision?.time !== this.#decisions.get(key)?.time) {
        // Undoing an older step would discard the other tab's decision.
        this.#undoStack = this.#undoStack.filter(({ entries }) =>
          entries.every((entry) => getKey(entry.target) !== key),
        );
      }
      this.#apply(target, decision);
      onUpdate();
    });
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get isEmpty() {
    return this.#decisions.size === 0;
  }

  /** Return the number of changes that have a decision that is in no file yet. */
  countUnexported() {
    const unexported = this.#decisions.values().filter((decision) => decision.isUnexported);
    return new Set(unexported.map((decision) => decision.id)).size;
  }

  /** Return a Map from the id of each change that is not in the survey to its decisions. */
  getOrphans() {
    const isOrphan = (decision) => decision.value !== null && !changesById.has(decision.id);
    return Map.groupBy(this.#decisions.values().filter(isOrphan), (decision) => decision.id);
  }

  /**
   * Set properties of a change, as one undo step.
   * With `continuesStep`, it joins a last step that set the same property, as keystrokes do.
   */
  setProperties(change, values, { continuesStep = false } = {}) {
    const decisions = Object.entries(values)
      .filter(([property, value]) => change[property] !== value)
      .map(([property, value]) => this.#createDecision({ ...change, property }, value));
    if (!decisions.length) return;
    const lastStep = this.#undoStack.at(-1);
    const joinsLastStep =
      continuesStep &&
      lastStep?.entries.some(({ target }) => getKey(target) === getKey(decisions[0]));
    if (!joinsLastStep) this.#undoStack.push(this.#createUndoStep(decisions, change));
    for (const decision of decisions) this.#save(decision, decision);
    this.#onUpdate();
  }

  /** Merge decisions from files as one undo step, and return counts of changes by outcome. */
  importDecisions(decisions) {
    const updates = new Map();
    const conflicts = new Set();
    for (const decision of decisions) {
      const key = getKey(decision);
      const stored = this.#decisions.get(key);
      const differs = stored && stored.value !== decision.value;
      // A withdrawal conflicts only if it is the later decision, and so replaces a value.
      if (differs && (decision.value !== null || isLater(decision, stored))) {
        conflicts.add(decision.id);
      }
      if (isLater(decision, updates.get(key) ?? stored)) updates.set(key, decision);
    }
    if (updates.size) this.#undoStack.push(this.#createUndoStep([...updates.values()], null));
    for (const decision of updates.values()) this.#save(decision, decision);
    this.#onUpdate();
    const ids = new Set(updates.values().map((decision) => decision.id));
    const orphanCount = [...ids].filter((id) => !changesById.has(id)).length;
    return { updatedCount: ids.size - orphanCount, conflictCount: conflicts.size, orphanCount };
  }

  /** Revert the last step, and return the change that it edited, or null for an import. */
  undo() {
    const { change, entries, isExported } = this.#undoStack.pop();
    for (const { target, decision, value } of entries) {
      // An exported file may be merged later, so only a newer decision can revert it.
      this.#save(target, isExported ? this.#createDecision(target, value) : decision);
    }
    this.#onUpdate();
    return change;
  }

  /** Return the text of a decision file, and mark every decision as exported. */
  exportDecisions() {
    const decisions = [...this.#decisions.values()];
    for (const decision of decisions.filter(({ isUnexported }) => isUnexported)) {
      this.#save(decision, selectFileFields(decision));
    }
    for (const step of this.#undoStack) step.isExported = true;
    this.#onUpdate();
    const lines = decisions.map((decision) => JSON.stringify(selectFileFields(decision)));
    const header = `"format_version": ${FORMAT_VERSION}, "survey": ${JSON.stringify(title)}`;
    return `{${header}, "decisions": [\n${lines.join(",\n")}\n]}\n`;
  }

  #createDecision(target, value) {
    // It must supersede the current decision, even if another computer's clock dated that one.
    const previousTime = Date.parse(this.#decisions.get(getKey(target))?.time) || 0;
    const time = new Date(Math.max(Date.now(), previousTime + 1)).toISOString();
    return { ...selectFileFields({ ...target, value, time }), isUnexported: true };
  }

  #createUndoStep(targets, change) {
    const entries = targets.map((target) => {
      const decision = this.#decisions.get(getKey(target));
      const fallback = target.property === "transient" ? false : null;
      const value = changesById.get(target.id)?.[target.property] ?? decision?.value ?? fallback;
      return { target, decision, value };
    });
    return { change, entries, isExported: false };
  }

  /** Make `decision` the one for the id and property of `target`. A falsy one removes it. */
  #apply(target, decision) {
    const key = getKey(target);
    if (decision) this.#decisions.set(key, decision);
    else this.#decisions.delete(key);
    const change = changesById.get(target.id);
    if (!change) return;
    if (!this.#detectedValues.has(key)) this.#detectedValues.set(key, change[target.property]);
    change[target.property] = decision ? decision.value : this.#detectedValues.get(key);
  }

  #save(target, decision) {
    this.#apply(target, decision);
    this.#accessStorage((storage) => {
      if (decision) storage.setItem(getKey(target), JSON.stringify({ ...decision, surveyId }));
      else storage.removeItem(getKey(target));
    });
  }

  #accessStorage(callback) {
    try {
      callback(localStorage);
    } catch {
      this.hasStorageError = true; // storage is disabled or full
    }
  }
}
