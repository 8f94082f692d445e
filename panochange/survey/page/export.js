// CSV and GeoJSON of changes, with the columns of located_changes.csv.

import { changeColumns } from "./survey.js";

// As in io/tables.py. In some locales a spreadsheet also starts a cell after a semicolon or a tab.
const FORMULA_START_PATTERN = /(?:^|(?<=[;\t\r\n]))(?='*[\s"]*[=+\-@])|^(?='*[\t\r])/g;

function formatCsvCell(value) {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "string") return value ?? "";
  const text = value.replace(FORMULA_START_PATTERN, "'");
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Return a CSV file in which no text is evaluated as a spreadsheet formula. */
export function serializeCsv(changes) {
  const rows = changes.map((change) => changeColumns.map((column) => change[column]));
  return [changeColumns, ...rows].map((row) => `${row.map(formatCsvCell).join(",")}\r\n`).join("");
}

/** Return a GeoJSON file. A change without a position has a null geometry. */
export function serializeGeoJson(changes) {
  const features = changes.map((change) => {
    const point = { type: "Point", coordinates: [change.longitude, change.latitude] };
    return JSON.stringify({
      type: "Feature",
      geometry: change.latitude === null ? null : point,
      properties: Object.fromEntries(changeColumns.map((column) => [column, change[column]])),
    });
  });
  const header = `"type": "FeatureCollection", "format_version": 1`;
  return `{${header}, "features": [\n${features.join(",\n")}\n]}\n`;
}
