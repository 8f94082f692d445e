// The survey's data, as report.py embeds it. Property names are those of the CSV files.

import { getElement } from "./dom.js";
import { createNameShortener } from "./format.js";
import { createMapProjection } from "./geometry.js";

const data = JSON.parse(getElement("data").textContent);

/** Return one object per row, with its `index`, which is the default sort order. */
function parseTable({ columns, rows }) {
  return rows.map((row, index) => {
    const item = { index };
    for (const [columnIndex, column] of columns.entries()) item[column] = row[columnIndex];
    return item;
  });
}

export const { title, classes, survey_id: surveyId, transient_classes: transientClasses } = data;
export const changeColumns = data.changes.columns.filter((column) => column !== "observations");
export const changes = parseTable(data.changes);
export const pairs = parseTable(data.pairs);
export const unpairedFiles = parseTable(data.unpaired);
export const changesById = new Map(changes.map((change) => [change.id, change]));
export const shortenName = createNameShortener(
  [...pairs, ...unpairedFiles].map((item) => item.before),
);

for (const file of unpairedFiles) {
  file.index += pairs.length;
  file.status = file.is_error ? "failed" : "unpaired";
}

const pairsByResult = new Map(pairs.map((pair) => [pair.result, pair]));
for (const change of changes) {
  for (const observation of change.observations) {
    observation.pair = pairsByResult.get(observation.result);
    if (!observation.pair) continue;
    observation.pair.changes ??= new Set();
    observation.pair.changes.add(change);
  }
}

// Each item's `point` is in meters east and north. Scans without a CRS give their own x and y.
const items = [...changes, ...pairs, ...unpairedFiles];
const geographic = items.filter((item) => item.latitude !== null);
const origin = geographic[geographic.length >> 1];
const project = origin && createMapProjection([origin.longitude, origin.latitude]);
for (const item of geographic) item.point = project([item.longitude, item.latitude]);
for (const item of origin ? [] : items) {
  if (Number.isFinite(item.x)) item.point = [item.x, item.y];
}

export const planTiles = data.plan_tiles.map(({ image, corners }) => ({
  path: image,
  corners: project ? corners.map(project) : corners,
}));

/** Return the properties of a change that hold the class of the object itself. */
export function getClassProperties(change) {
  if (change.kind === "removed") return ["class_before"];
  const isSameObject = change.kind !== "added" && change.class_before === change.class_after;
  return isSameObject ? ["class_after", "class_before"] : ["class_after"];
}

/** Return the distinct classes of the object, without the background that it occludes. */
export function getObjectClasses({ kind, class_before: before, class_after: after }) {
  const names = { added: [after], removed: [before] }[kind] ?? [before, after];
  return [...new Set(names.filter(Boolean))];
}
