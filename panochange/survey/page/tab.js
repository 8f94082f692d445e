// The base class of the two tabs: a filtered, sorted list of items with one selected.

import { getElement, setOptions } from "./dom.js";

/** The value of the class filter that hides transient changes. An empty value shows all. */
export const LASTING = "lasting";

export class Tab {
  /** The items that pass the filters, in the chosen order. */
  items = [];
  /** The open item. It stays open when a filter removes it from `items`. */
  selectedItem = null;
  #sortOrders;

  /**
   * `name` prefixes the ids of the tab's controls. `sortOrders` maps each menu label to a function
   * that returns an item's sort key. A subclass implements `createFilter`, `createRow`,
   * `createMarkers`, `showDetails`, `showImages`, `getSearchText` and `getEmptyMessage`.
   */
  constructor(name, sortOrders) {
    this.name = name;
    this.#sortOrders = sortOrders;
    const ids = ["class", "status", "sort", "search"];
    this.controls = Object.fromEntries(ids.map((id) => [id, getElement(`${name}-${id}`)]));
    setOptions(
      this.controls.sort,
      Object.keys(sortOrders).map((label) => [label, label]),
    );
  }

  /** Recompute `items` from the subclass's `allItems` and the controls. */
  applyFilters() {
    const query = this.controls.search.value.trim().toLowerCase();
    const matchesQuery = (item) => !query || this.getSearchText(item).toLowerCase().includes(query);

    this.items = this.allItems
      .filter(this.createFilter())
      .filter(matchesQuery)
      .sort(this.#createComparator());
  }

  /** Return the listed items that sort before and after the open one, which need not be listed. */
  splitAtSelection() {
    const compare = this.#createComparator();
    const getSide = (item) => (this.selectedItem ? Math.sign(compare(item, this.selectedItem)) : 1);
    const sides = Map.groupBy(this.items, getSide);
    return { preceding: sides.get(-1) ?? [], following: sides.get(1) ?? [] };
  }

  #createComparator() {
    const getSortKey = this.#sortOrders[this.controls.sort.value];
    return (a, b) => getSortKey(a) - getSortKey(b) || a.index - b.index;
  }
}
