// The parts of the detail panel that changes and pairs share.

import { createElement, getElement, showNotification } from "./dom.js";
import { capitalize } from "./format.js";

const NAME_SUFFIX_LENGTH = 14;

/** Return a file name that is truncated in the middle, since counters are usually at the end. */
export function createNameElement(name, title = name) {
  const characters = [...name];
  const suffix = characters.splice(-NAME_SUFFIX_LENGTH).join("");
  const parts = [characters.join(""), suffix].map((text) => createElement("span", {}, text));
  return createElement("span", { className: "file-name", title }, ...parts);
}

/** Show the nonempty values of `{label: text or node}` below the viewer. */
export function showFacts(facts) {
  const createFact = ([label, value]) =>
    createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value));
  const known = Object.entries(facts).filter(([, value]) => value);
  getElement("facts").replaceChildren(...known.map(createFact));
}

/** Show a message above the viewer, in the color of a pair's `status`, or hide it. */
export function showStatusNote(text = "", status = "") {
  const properties = { textContent: capitalize(text), hidden: !text, className: status };
  Object.assign(getElement("status-note"), properties);
}

/** Return the fact for the position of `item`, with a button that copies it. */
export function createPositionFact(subject, { latitude, longitude, x, y, z }) {
  const isGeographic = latitude !== null;
  const values = (isGeographic ? [latitude, longitude] : [x, y, z]).filter(Number.isFinite);
  if (!values.length) return { [`${subject} position`]: "unknown" };
  const text = values.map((value) => value.toFixed(isGeographic ? 6 : 2)).join(", ");
  const coordinates = createElement("span", { id: "coordinates" }, text);
  async function copyCoordinates() {
    try {
      await navigator.clipboard.writeText(text);
      showNotification(`Copied ${text}`);
    } catch {
      getSelection().selectAllChildren(coordinates);
      showNotification("The browser denied clipboard access. Copy the selected text instead.");
    }
  }
  const button = createElement("button", { id: "copy", onclick: copyCoordinates }, "Copy");
  const axes = isGeographic
    ? "latitude, longitude"
    : ["x", "y", "z"].slice(0, values.length).join(", ");
  return { [`${subject} position (${axes})`]: createElement("span", {}, coordinates, button) };
}
