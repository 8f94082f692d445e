// Loads the files of one pair. A page on disk cannot fetch, so it uses image and script elements.

import { createElement, encodePath } from "./dom.js";
import { computeRegionBox } from "./geometry.js";

// Each outlines.js calls this function. Its name is part of the stored format.
window.showOutlines = (outlines) => {
  document.currentScript.outlines = outlines;
};

/** Resolve to a decoded image, or reject with an Error that names `path`. */
export async function loadImage(path) {
  const image = createElement("img", { src: encodePath(path), alt: "", draggable: false });
  try {
    await image.decode();
  } catch {
    throw new Error(`${path} is missing or damaged.`);
  }
  return image;
}

/**
 * Resolve to the outlines in a result directory, or to null if they cannot be loaded.
 * They have a `size`, `wraps`, `hasClasses` and `regions`, each of which has a `box`.
 */
export async function loadOutlines(resultDirectory) {
  const script = createElement("script", { src: encodePath(`${resultDirectory}/outlines.js`) });
  await new Promise((resolve) => {
    script.onload = script.onerror = resolve;
    document.head.append(script);
  });
  script.remove();
  if (!script.outlines) return null;
  // In version 1, a region's class may cover only a part of it, and the camera is not stored.
  const { format_version: version = 1, size, regions } = script.outlines;
  const wraps = script.outlines.wraps ?? size[0] >= 2 * size[1];
  for (const region of regions) region.box = computeRegionBox(region.rings, size, wraps);
  return { size, wraps, regions, hasClasses: version > 1 };
}
