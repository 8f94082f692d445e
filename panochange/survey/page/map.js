// The map, north up. Points are `[east, north]` in meters.

import { encodePath, getElement, getThemeColor } from "./dom.js";
import { clamp, computeBounds, computeDistance, convertToRadians } from "./geometry.js";
import { addGestureHandlers } from "./gestures.js";
import { changes, pairs, planTiles, unpairedFiles } from "./survey.js";

const MAX_PX_PER_M = 60;
const MAX_FIT_PX_PER_M = 8;
const FIT_MARGIN_PX = 30;
const TAP_RADIUS_PX = 22;
const MAX_SCALE_BAR_PX = 100;
const MIN_PLAN_TILE_PX = 12; // smaller tiles are not loaded, which bounds their number
const MAX_ROUTE_GAP_RATIO = 5; // to the median distance between frames; longer gaps are not drawn
// biome-ignore format: one polygon per line
const POLYGONS = {
  up: [[0, -1.25], [1.15, 0.85], [-1.15, 0.85]],
  down: [[0, 1.25], [1.15, -0.85], [-1.15, -0.85]],
  diamond: [[0, 1.3], [1.3, 0], [0, -1.3], [-1.3, 0]],
  square: [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
};

/** Return the polylines of the camera's route. */
function buildRoute() {
  const points = pairs.map((pair) => pair.point).filter(Boolean);
  const gaps = points.slice(1).map((point, index) => computeDistance(point, points[index]));
  const movingGaps = Float64Array.from(gaps.filter(Boolean)).sort();
  const maxGap = MAX_ROUTE_GAP_RATIO * movingGaps[(movingGaps.length - 1) >> 1];
  const polylines = [];
  for (const [index, point] of points.entries()) {
    if (gaps[index - 1] <= maxGap) polylines.at(-1).push(point);
    else polylines.push([point]);
  }
  return polylines;
}

export class SurveyMap {
  #element = getElement("map");
  #route = buildRoute();
  #bounds;
  #size = [0, 0];
  #center = [0, 0];
  #pxPerM = 1;
  #isFitted = true;
  #markers = [];
  #selection = {};
  #animationFrame = 0;

  /** `onSelect(item)` is called when a marker is tapped. */
  constructor(onSelect) {
    const points = [...changes, ...pairs, ...unpairedFiles].map((item) => item.point);
    const corners = planTiles.flatMap((tile) => tile.corners);
    this.#bounds = computeBounds(points.some(Boolean) ? points.filter(Boolean) : corners);
    const hasPositions = Number.isFinite(this.#bounds[0]);
    document.body.classList.toggle("without-map", !hasPositions);
    if (!hasPositions) return;

    addGestureHandlers(getElement("map-selection"), {
      onTap: (pixel) => {
        const marker = this.#findMarker(pixel);
        if (marker) onSelect(marker.item);
      },
      onDrag: ({ delta }) => this.#pan(delta),
      onZoom: (pixel, factor) => this.#zoom(factor, pixel),
    });
    getElement("map-zoom-in").onclick = () => this.#zoom(2);
    getElement("map-zoom-out").onclick = () => this.#zoom(0.5);
    getElement("map-fit").onclick = () => this.#fit();
    new ResizeObserver(() => {
      this.#size = [this.#element.clientWidth, this.#element.clientHeight];
      if (this.#isFitted) this.#fit();
      else this.#scheduleDraw();
    }).observe(this.#element);
  }

  /**
   * Set the markers, bottom first. Each has an `item` with a `point`, a `radiusPx`, a `fill`
   * color, and optionally a `stroke` color and a `shape` from POLYGONS instead of a circle.
   */
  setMarkers(markers) {
    this.#markers = markers;
    this.#scheduleDraw();
  }

  /** Highlight a `point`, optionally with an `errorM`, a `cameraPoint` or a `bearingDeg`. */
  setSelection(selection) {
    this.#selection = selection;
    if (!this.#size[0]) return;
    if (selection.point && !this.#isVisible(this.#project(selection.point), -10)) {
      this.#center = selection.point;
      this.#scheduleDraw();
    }
    this.#drawSelection();
  }

  #project([east, north]) {
    return [
      this.#size[0] / 2 + (east - this.#center[0]) * this.#pxPerM,
      this.#size[1] / 2 - (north - this.#center[1]) * this.#pxPerM,
    ];
  }

  #isVisible([x, y], marginPx) {
    const [width, height] = this.#size;
    return x >= -marginPx && y >= -marginPx && x <= width + marginPx && y <= height + marginPx;
  }

  #fit() {
    const [minX, minY, maxX, maxY] = this.#bounds;
    const [width, height] = this.#size.map((size) => Math.max(size - 2 * FIT_MARGIN_PX, 10));
    this.#center = [(minX + maxX) / 2, (minY + maxY) / 2];
    this.#pxPerM = Math.min(MAX_FIT_PX_PER_M, width / (maxX - minX), height / (maxY - minY));
    this.#isFitted = true;
    this.#scheduleDraw();
  }

  #pan([dx, dy]) {
    this.#center = [this.#center[0] - dx / this.#pxPerM, this.#center[1] + dy / this.#pxPerM];
    this.#isFitted = false;
    this.#scheduleDraw();
  }

  /** Zoom about a pixel, by default that of the selection. */
  #zoom(factor, pixel = this.#project(this.#selection.point ?? this.#center)) {
    const offset = pixel.map((value, axis) => value - this.#size[axis] / 2);
    this.#pan(offset.map((value) => -value));
    this.#pxPerM = clamp(this.#pxPerM * factor, 1e-5, MAX_PX_PER_M);
    this.#pan(offset);
  }

  /** Return the topmost marker under a pixel, or else the nearest within TAP_RADIUS_PX. */
  #findMarker(pixel) {
    let [nearest, minDistance] = [null, TAP_RADIUS_PX];
    for (const marker of this.#markers) {
      const distance = Math.max(3, computeDistance(this.#project(marker.item.point), pixel));
      if (distance <= minDistance) [nearest, minDistance] = [marker, distance];
    }
    return nearest;
  }

  #scheduleDraw() {
    if (!this.#size[0]) return;
    cancelAnimationFrame(this.#animationFrame);
    this.#animationFrame = requestAnimationFrame(() => {
      const context = this.#resetCanvas("map-base");
      this.#drawPlanTiles(context);
      this.#drawRoute(context);
      this.#drawMarkers(context);
      this.#drawSelection();
      this.#updateScaleBar();
    });
  }

  #resetCanvas(id) {
    const canvas = getElement(id);
    [canvas.width, canvas.height] = this.#size.map((size) => size * devicePixelRatio);
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    return Object.assign(context, { lineJoin: "round", lineCap: "round" });
  }

  #drawPlanTiles(context) {
    for (const tile of planTiles) {
      const [origin, right, bottom] = tile.corners.map((corner) => this.#project(corner));
      const diagonalPx = computeDistance(right, bottom);
      if (diagonalPx < MIN_PLAN_TILE_PX || !this.#isVisible(origin, diagonalPx)) {
        tile.image = null;
        continue;
      }
      const onload = () => this.#scheduleDraw();
      tile.image ??= Object.assign(new Image(), { onload, src: encodePath(tile.path) });
      if (!tile.image.naturalWidth) continue;
      const axes = [right, bottom].flatMap(([x, y]) => [x - origin[0], y - origin[1]]);
      context.save();
      context.transform(...axes, ...origin);
      context.drawImage(tile.image, 0, 0, 1, 1);
      context.restore();
    }
  }

  #drawRoute(context) {
    context.beginPath();
    for (const polyline of this.#route) {
      let previous = this.#project(polyline[0]);
      context.moveTo(...previous);
      for (const point of polyline) {
        const pixel = this.#project(point);
        if (computeDistance(pixel, previous) < 3 && point !== polyline.at(-1)) continue;
        context.lineTo(...pixel);
        previous = pixel;
      }
    }
    const lineWidth = clamp(3 * this.#pxPerM, 1, planTiles.length ? 2 : 5);
    Object.assign(context, { strokeStyle: getThemeColor("route"), lineWidth }).stroke();
  }

  /** Of the markers that would hide each other, only the topmost is drawn. */
  #drawMarkers(context) {
    const markersByCell = new Map();
    for (const marker of this.#markers) {
      const pixel = this.#project(marker.item.point);
      if (!this.#isVisible(pixel, 10)) continue;
      const cell = Math.round(pixel[0] / 4) * 10_000 + Math.round(pixel[1] / 4);
      markersByCell.delete(cell);
      markersByCell.set(cell, [marker, pixel]);
    }
    const scale = clamp(16 / Math.sqrt(markersByCell.size), 0.55, 1);
    context.lineWidth = 1.5 * scale;
    for (const [{ shape, radiusPx, fill, stroke }, [x, y]] of markersByCell.values()) {
      const radius = radiusPx * scale;
      context.beginPath();
      if (shape)
        for (const [u, v] of POLYGONS[shape]) context.lineTo(x + u * radius, y + v * radius);
      else context.arc(x, y, radius, 0, 2 * Math.PI);
      context.closePath();
      Object.assign(context, { fillStyle: fill }).fill();
      if (stroke) Object.assign(context, { strokeStyle: stroke }).stroke();
    }
  }

  #drawSelection() {
    const context = this.#resetCanvas("map-selection");
    const { point, errorM, cameraPoint, bearingDeg } = this.#selection;
    if (!point) return;
    const pixel = this.#project(point);
    const color = getThemeColor("accent");
    const createCircle = (center, radius) => {
      const path = new Path2D();
      path.arc(...center, radius, 0, 2 * Math.PI);
      return path;
    };
    Object.assign(context, { strokeStyle: color, fillStyle: color, globalAlpha: 0.25 });
    if (errorM) context.fill(createCircle(pixel, errorM * this.#pxPerM));
    if (Number.isFinite(bearingDeg)) {
      const angle = convertToRadians(bearingDeg - 90);
      context.moveTo(...pixel);
      context.arc(...pixel, 40, angle - 0.3, angle + 0.3);
      context.fill();
    }
    Object.assign(context, { globalAlpha: 1, lineWidth: 1.5 });
    if (cameraPoint) {
      context.stroke(new Path2D(`M${this.#project(cameraPoint)}L${pixel}`));
      context.fill(createCircle(this.#project(cameraPoint), 3.5));
    }
    Object.assign(context, { lineWidth: 2.5 }).stroke(createCircle(pixel, 12));
  }

  #updateScaleBar() {
    const maxLengthM = MAX_SCALE_BAR_PX / this.#pxPerM;
    const magnitude = 10 ** Math.floor(Math.log10(maxLengthM));
    const lengthM = magnitude * ([5, 2].find((digit) => digit * magnitude <= maxLengthM) ?? 1);
    const label = lengthM < 1000 ? `${lengthM} m` : `${lengthM / 1000} km`;
    getElement("map-scale").style.width = `${lengthM * this.#pxPerM}px`;
    getElement("map-scale").textContent = `${label} · north up`;
  }
}
