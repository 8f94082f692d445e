// Formatting of numbers and file names.

const MAX_NAME_LENGTH = 28;
const NAME_TOKEN_PATTERN = /\p{N}+|\p{L}+|./suy;

const COMPASS_POINTS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"];
const integerFormat = new Intl.NumberFormat("en");

export const formatInteger = (value) => integerFormat.format(value);
export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (share) => `${(100 * share).toFixed(2)}\u00a0%`;
export const formatMeters = (meters) => `${meters.toFixed(meters < 0.1 ? 2 : 1)} m`;
export const formatBearing = (degrees) =>
  `${COMPASS_POINTS[Math.round(degrees / 45) % 8]} (${degrees.toFixed(0)}°)`;
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Join the truthy `parts` into one line. */
export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * Split the share `total` in proportion to `weights`, by the largest remainder method, so that
 * the parts add up to the total as `formatPercent` prints them.
 */
export function apportionShare(total, weights) {
  const unitCount = Math.round(100 * Number.parseFloat(formatPercent(total)));
  const weightSum = weights.reduce((sum, weight) => sum + weight, 0) || 1;
  const exact = weights.map((weight) => (unitCount * weight) / weightSum);
  const units = exact.map(Math.floor);
  const missingCount = unitCount - units.reduce((sum, count) => sum + count, 0);
  const byRemainder = [...exact.keys()].sort((a, b) => (exact[b] % 1) - (exact[a] % 1));
  for (const index of byRemainder.slice(0, missingCount)) units[index] += 1;
  return units.map((count) => count / 10_000);
}

/**
 * Return a function that shortens one of `names` to what distinguishes it from the others. In a
 * trie of the long names' tokens, it keeps the tokens at branches, and elides the runs between
 * them, longest first, until the name is short enough.
 */
export function createNameShortener(names) {
  const isLong = (name) => name.length > MAX_NAME_LENGTH;
  const createNode = (members) => ({ members, children: null });
  const root = createNode(names.filter(isLong));

  // Nodes are expanded on demand, since only the visible rows need a name.
  function getChildren(node, offset) {
    if (!node.children) {
      const groups = Map.groupBy(node.members, (name) => getToken(name, offset));
      node.children = new Map(groups.entries().map(([token, group]) => [token, createNode(group)]));
    }
    return node.children;
  }

  return (name) => {
    if (!isLong(name)) return name;
    const parts = [""]; // runs at even indices, and the tokens at branches between them
    for (let [node, offset] = [root, 0]; offset < name.length;) {
      const [token, children] = [getToken(name, offset), getChildren(node, offset)];
      if (!children.has(token)) return name;
      if (children.size > 1) parts.push(token, "");
      else parts[parts.length - 1] += token;
      [node, offset] = [children.get(token), offset + token.length];
    }
    const runIndices = [...parts.keys()].filter((index) => index % 2 === 0 && parts[index]);
    for (const index of runIndices.sort((a, b) => parts[b].length - parts[a].length)) {
      if (parts.length > 1 && isLong(parts.join(""))) parts[index] = "…";
    }
    return parts.join("");
  };
}

/** Return the run of digits or letters, or the single other character, at `offset`. */
function getToken(name, offset) {
  NAME_TOKEN_PATTERN.lastIndex = offset;
  return NAME_TOKEN_PATTERN.exec(name)?.[0];
}
