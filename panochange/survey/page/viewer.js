// The two aligned images of a pair, side by side or under a slider, with one zoom and pan.
// Image coordinates run from 0 to 1 along each side, and x repeats in a panorama.

import { createElement, getElement } from "./dom.js";
import { clamp, isCenteredIn } from "./geometry.js";
import { addGestureHandlers } from "./gestures.js";
import { loadImage, loadOutlines } from "./loading.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MAX_MAGNIFICATION = 12; // screen pixels per image pixel
const MAX_FOCUS_MAGNIFICATION = 4; // when zooming to a box
const BOX_COVERAGE = 0.55; // the fraction of a pane's width or height that a focused box fills
const BOX_PADDING_PX = 4; // in image pixels
const ZOOM_STEP = 1.5;
const WHOLE_IMAGE = [0, 0, 1, 1];

function createSvgElement(tag, attributes) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export class PairViewer {
  #stage = getElement("stage");
  #slider = getElement("slider");
  #panes = [getElement("before-pane"), getElement("after-pane")];
  #source = null;
  #content = null; // the loaded `images` and `outlines`
  #focusBox = null; // the box that stays framed on a resize, until the user zooms or pans
  #center = [0.5, 0.5];
  #imageWidthPx = 1;

  constructor() {
    addGestureHandlers(this.#stage, {
      onDrag: ({ point, delta, target, isPinch }) => {
        if (target.id === "divider" && !isPinch) {
          this.#setDivider((100 * point[0]) / this.#stage.clientWidth);
        } else this.pan(delta);
      },
      onZoom: (point, factor) => this.#zoom(factor, point),
    });
    this.#slider.oninput = () => this.#setDivider(this.#slider.valueAsNumber);
    getElement("side-by-side").onclick = () => this.setSideBySide(true);
    getElement("slider-mode").onclick = () => this.setSideBySide(false);
    getElement("flip").onclick = () => this.flipDates();
    getElement("show-outlines").onclick = () => this.toggleOutlines();
    getElement("zoom-in").onclick = () => this.zoomIn();
    getElement("zoom-out").onclick = () => this.zoomOut();
    getElement("zoom-fit").onclick = () => this.zoomToBox(WHOLE_IMAGE);
    new ResizeObserver(() => this.#updateView()).observe(this.#stage);
  }

  get isSideBySide() {
    return this.#stage.classList.contains("side-by-side");
  }

  /** Show a message in place of images. */
  showMessage(text) {
    this.#source = this.#content = null;
    this.#setState("empty", text);
  }

  /**
   * Load and show a pair. Resolves to its outlines, or to null if it has none or was superseded.
   *
   * `source` has either a `result` directory or two `imagePaths`, two optional `dates`, and
   * either a `box` to mark and zoom to, or `selectRegions(outlines)`, which returns the regions
   * to draw with solid lines. With a box, only the regions in it are drawn.
   */
  async showPair(source) {
    [this.#source, this.#content] = [source, null];
    this.#setState("loading", "Loading…");
    const paths = source.imagePaths ?? [0, 1].map((t) => `${source.result}/preview-t${t}.jpg`);
    const [outlines, ...images] = await Promise.all([
      source.result ? loadOutlines(source.result) : null,
      ...paths.map((path) => loadImage(path).catch((error) => error)),
    ]);
    if (source !== this.#source) return null;
    const error = images.find((image) => image instanceof Error);
    if (error) {
      const remedy = "Keep report.html in the survey's directory, or run the survey again.";
      this.showMessage(`The images cannot be shown: ${error.message} ${remedy}`);
      return null;
    }
    const isIncomplete = source.result && !outlines;
    this.#setState("ready", isIncomplete ? `${source.result}/outlines.js is missing.` : "");
    this.#content = { images, outlines };
    for (const [index, label] of ["Before", "After"].entries()) {
      const [layer, caption] = this.#panes[index].children;
      caption.textContent = `${label} ${source.dates?.[index] ?? ""}`;
      layer.replaceChildren(...this.#createTiles(images[index]));
    }
    this.drawOutlines();
    this.zoomToBox(source.box ?? WHOLE_IMAGE);
    return outlines;
  }

  /** Draw the outlines again, with an optional `highlightedRegion` filled. */
  drawOutlines(highlightedRegion = null) {
    if (!this.#content) return;
    const { images, outlines } = this.#content;
    const [width, height] = outlines?.size ?? [images[0].naturalWidth, images[0].naturalHeight];
    const svg = createSvgElement("svg", {
      viewBox: `-0.5 -0.5 ${width} ${height}`,
      preserveAspectRatio: "none",
    });
    const { box, selectRegions } = this.#source;
    const regions =
      outlines?.regions.filter((region) => !box || isCenteredIn(region.box, box)) ?? [];
    const solidRegions = new Set(outlines && selectRegions ? selectRegions(outlines) : regions);
    for (const region of regions) {
      const d = region.rings.map((ring) => `M${ring.join("L")}Z`).join("");
      const path = svg.appendChild(createSvgElement("path", { d }));
      path.classList.add(solidRegions.has(region) ? "solid" : "dashed");
      path.classList.toggle("highlighted", region === highlightedRegion);
    }
    if (box) {
      const [left, top, right, bottom] = box;
      const rectangle = createSvgElement("rect", {
        x: left * width - BOX_PADDING_PX,
        y: top * height - BOX_PADDING_PX,
        width: (right - left) * width + 2 * BOX_PADDING_PX,
        height: (bottom - top) * height + 2 * BOX_PADDING_PX,
      });
      svg.append(rectangle);
    }
    for (const tile of this.#stage.querySelectorAll(".tile")) {
      tile.querySelector("svg")?.remove();
      tile.append(svg.cloneNode(true));
    }
  }

  setSideBySide(isSideBySide) {
    this.#stage.classList.toggle("side-by-side", isSideBySide);
    getElement("side-by-side").ariaPressed = isSideBySide;
    getElement("slider-mode").ariaPressed = !isSideBySide;
    this.#slider.hidden = isSideBySide;
    this.#setDivider(50);
    this.#updateView();
  }

  /** Show only the earlier image, or if that is shown, only the later one. */
  flipDates() {
    if (this.isSideBySide) this.setSideBySide(false);
    this.#setDivider(this.#slider.valueAsNumber < 100 ? 100 : 0);
  }

  toggleOutlines() {
    getElement("show-outlines").ariaPressed = !this.#stage.classList.toggle("without-outlines");
  }

  /** Frame `[left, top, right, bottom]`. Across the seam, right exceeds 1. */
  zoomToBox(box = WHOLE_IMAGE) {
    this.#focusBox = box;
    this.#updateView();
  }

  zoomIn() {
    this.#zoom(ZOOM_STEP);
  }

  zoomOut() {
    this.#zoom(1 / ZOOM_STEP);
  }

  /** Move the images by `[dx, dy]` screen pixels. */
  pan([dx, dy]) {
    if (!this.#content) return;
    const [x, y] = this.#center;
    this.#center = [x - dx / this.#imageWidthPx, y - (dy * this.#aspect) / this.#imageWidthPx];
    this.#focusBox = null;
    this.#updateView();
  }

  get #aspect() {
    const [{ naturalWidth, naturalHeight }] = this.#content.images;
    return naturalWidth / naturalHeight;
  }

  get #wraps() {
    return this.#content.outlines?.wraps ?? this.#source.box?.[2] > 1;
  }

  #setState(state, message) {
    this.#stage.dataset.state = state;
    getElement("stage-message").textContent = message;
    for (const pane of this.#panes) pane.firstElementChild.replaceChildren();
    for (const button of getElement("viewer-tools").querySelectorAll("button, input")) {
      button.disabled = state === "empty";
    }
  }

  #setDivider(percent) {
    this.#slider.value = percent;
    this.#stage.style.setProperty("--divider", `${this.#slider.value}%`);
  }

  /** A panorama is repeated on both sides, so that a change across the seam is in one piece. */
  #createTiles(image) {
    return (this.#wraps ? [0, -1, 1] : [0]).map((offset) => {
      const tile = createElement("div", { className: "tile" }, offset ? image.cloneNode() : image);
      tile.style.left = `${100 * offset}%`;
      return tile;
    });
  }

  /** Zoom about a point of the stage, by default the center of each pane. */
  #zoom(factor, point = null) {
    if (!this.#content) return;
    const [before, after] = this.#panes;
    const size = [before.clientWidth, before.clientHeight];
    const origin = [after.offsetLeft, after.offsetTop];
    const offset = size.map((length, axis) => {
      if (!point) return 0;
      return point[axis] - (point[axis] >= origin[axis] ? origin[axis] : 0) - length / 2;
    });
    const imageWidthPx = this.#clampImageWidth(this.#imageWidthPx * factor);
    const ratio = imageWidthPx / this.#imageWidthPx;
    this.#imageWidthPx = imageWidthPx;
    this.pan(offset.map((value) => value * (1 - ratio)));
  }

  #clampImageWidth(widthPx) {
    const [{ clientWidth, clientHeight }] = this.#panes;
    const minWidthPx = Math.min(clientWidth, clientHeight * this.#aspect);
    const maxWidthPx = MAX_MAGNIFICATION * this.#content.images[0].naturalWidth;
    return clamp(widthPx, minWidthPx, Math.max(minWidthPx, maxWidthPx));
  }

  #frameBox([left, top, right, bottom]) {
    const [{ clientWidth, clientHeight }] = this.#panes;
    const fitPx = Math.min(
      clientWidth / (right - left),
      (clientHeight * this.#aspect) / (bottom - top),
    );
    const maxPx = MAX_FOCUS_MAGNIFICATION * this.#content.images[0].naturalWidth;
    // A box is framed so that the image still covers the pane, unless that would cut the box.
    const coverPx = Math.min(fitPx, Math.max(clientWidth, clientHeight * this.#aspect));
    this.#imageWidthPx = Math.max(coverPx, Math.min(BOX_COVERAGE * fitPx, maxPx));
    this.#center = [(left + right) / 2, (top + bottom) / 2];
  }

  #updateView() {
    if (!this.#content) return;
    if (this.#focusBox) {
      // The panes are stacked if that shows the subject larger.
      const subjectAspect = this.#focusBox === WHOLE_IMAGE ? this.#aspect : 1;
      const stageAspect = this.#stage.clientWidth / this.#stage.clientHeight;
      this.#stage.classList.toggle("stacked", stageAspect < subjectAspect);
      this.#frameBox(this.#focusBox);
    }
    this.#imageWidthPx = this.#clampImageWidth(this.#imageWidthPx);
    const paneSize = [this.#panes[0].clientWidth, this.#panes[0].clientHeight];
    const imageSize = [this.#imageWidthPx, this.#imageWidthPx / this.#aspect];
    this.#center = this.#center.map((value, axis) => {
      if (axis === 0 && this.#wraps) return value - Math.floor(value);
      const margin = Math.min(0.5, paneSize[axis] / imageSize[axis] / 2);
      return clamp(value, margin, 1 - margin);
    });
    const [left, top] = this.#center.map(
      (value, axis) => paneSize[axis] / 2 - value * imageSize[axis],
    );
    const [width, height] = imageSize;
    this.#stage.style.setProperty("--letterbox", `${Math.max(0, paneSize[0] - width) / 2}px`);
    for (const pane of this.#panes) {
      pane.firstElementChild.style.cssText = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
    }
  }
}
