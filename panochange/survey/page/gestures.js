// Mouse, pen and touch gestures on one element.

import { clamp, computeDistance } from "./geometry.js";

const DRAG_THRESHOLD_PX = 4;

/**
 * Call `onTap(point)`, `onDrag({point, delta, target, isPinch})` and `onZoom(point, factor)`.
 * Points are `[x, y]` in the element's pixels. A pinch both zooms and drags, and never taps.
 */
export function addGestureHandlers(element, { onTap, onDrag, onZoom }) {
  const pointers = new Map();
  let gesture = null;

  function getPoint(event) {
    const { left, top } = element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  function measurePointers() {
    const [a, b = a] = pointers.values();
    return { center: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], spread: computeDistance(a, b) };
  }

  element.onpointerdown = (event) => {
    if (event.button) return;
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, getPoint(event));
    if (pointers.size === 1) gesture = { target: event.target, isDrag: false, isPinch: false };
    else gesture.isDrag = gesture.isPinch = true;
  };

  element.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const point = getPoint(event);
    gesture.isDrag ||= computeDistance(point, pointers.get(event.pointerId)) > DRAG_THRESHOLD_PX;
    if (!gesture.isDrag) return;
    const previous = measurePointers();
    pointers.set(event.pointerId, point);
    const { center, spread } = measurePointers();
    if (previous.spread && spread) onZoom(previous.center, spread / previous.spread);
    const delta = center.map((value, axis) => value - previous.center[axis]);
    onDrag({ ...gesture, point: center, delta });
  };

  element.onpointerup = (event) => {
    if (pointers.delete(event.pointerId) && !gesture.isDrag) onTap?.(getPoint(event));
  };
  element.onpointercancel = (event) => pointers.delete(event.pointerId);

  element.onwheel = (event) => {
    event.preventDefault();
    // A pinch on a touchpad arrives as small wheel events with ctrlKey set.
    onZoom(getPoint(event), (event.ctrlKey ? 1.01 : 1.004) ** -clamp(event.deltaY, -100, 100));
  };
}
