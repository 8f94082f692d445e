// Geometry of the map and of outlines.

const EARTH_RADIUS_M = 6_371_000;

export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));
export const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const convertToRadians = (degrees) => (degrees * Math.PI) / 180;

/** Return `[minX, minY, maxX, maxY]` of `[x, y]` points. */
export function computeBounds(points) {
  let [minX, minY, maxX, maxY] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const [x, y] of points) {
    [minX, minY] = [Math.min(minX, x), Math.min(minY, y)];
    [maxX, maxY] = [Math.max(maxX, x), Math.max(maxY, y)];
  }
  return [minX, minY, maxX, maxY];
}

/**
 * Return a function from `[longitude, latitude]` to meters east and north of `origin`.
 * The projection is orthographic, so it is continuous across the antimeridian.
 */
export function createMapProjection(origin) {
  const [longitude0, latitude0] = origin.map(convertToRadians);
  return (position) => {
    const [longitude, latitude] = position.map(convertToRadians);
    const east = Math.cos(latitude) * Math.sin(longitude - longitude0);
    const outward = Math.cos(latitude) * Math.cos(longitude - longitude0);
    const north = Math.sin(latitude) * Math.cos(latitude0) - outward * Math.sin(latitude0);
    return [EARTH_RADIUS_M * east, EARTH_RADIUS_M * north];
  };
}

/**
 * Return the box `[left, top, right, bottom]` of a region's pixel rings, in an image whose sides
 * have length 1. For a region across the seam of a panorama, right exceeds 1.
 */
export function computeRegionBox(rings, [width, height], wraps) {
  const candidates = [rings];
  if (wraps) {
    const shiftIfLeft = (ring) =>
      ring.every(([x]) => x < width / 2) ? ring.map(([x, y]) => [x + width, y]) : ring;
    candidates.push(rings.map(shiftIfLeft));
  }
  const [left, top, right, bottom] = candidates
    .map((candidate) => computeBounds(candidate.flat()))
    .reduce((a, b) => (b[2] - b[0] < a[2] - a[0] ? b : a));
  return [left / width, top / height, (right + 1) / width, (bottom + 1) / height];
}

/** Return whether the center of box `inner` is in box `outer`. Either may cross the seam. */
export function isCenteredIn(inner, [left, top, right, bottom]) {
  const [x, y] = [(inner[0] + inner[2]) / 2, (inner[1] + inner[3]) / 2];
  return y >= top && y <= bottom && (x - left + 1) % 1 <= right - left;
}
