// A virtualized list: only the visible rows are in the DOM, whatever the number of items.

import { getElement } from "./dom.js";
import { clamp } from "./geometry.js";

const OVERSCAN_ROW_COUNT = 4;

export class VirtualList {
  #container = getElement("list");
  #rows = new Map(); // by item
  #items = [];
  #selectedItem = null;
  #tab = null;
  #onSelect;

  /** `onSelect(item)` is called when a row is clicked. */
  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.#container.onscroll = () => this.#render();
    new ResizeObserver(() => this.#render()).observe(this.#container);
  }

  /** Show `items` in rows from `tab.createRow(item)`, each `tab.rowHeightPx` high. */
  setItems(items, tab) {
    [this.#items, this.#tab] = [items, tab];
    this.#rows.clear();
    getElement("rows").style.height = `${items.length * tab.rowHeightPx}px`;
    this.#render();
  }

  /** Highlight the row of `item`, if it has one, and scroll it into view. */
  selectItem(item) {
    this.#selectedItem = item;
    const top = Math.max(0, this.#items.indexOf(item)) * this.#tab.rowHeightPx;
    const { scrollTop, clientHeight } = this.#container;
    const minScrollTop = top + 2 * this.#tab.rowHeightPx - clientHeight;
    this.#container.scrollTop = clamp(scrollTop, minScrollTop, top);
    this.#render();
  }

  #render() {
    if (!this.#tab) return;
    const { rowHeightPx } = this.#tab;
    const { scrollTop, clientHeight } = this.#container;
    const start = Math.max(0, Math.floor(scrollTop / rowHeightPx) - OVERSCAN_ROW_COUNT);
    const end = Math.ceil((scrollTop + clientHeight) / rowHeightPx) + OVERSCAN_ROW_COUNT;
    const rows = this.#items.slice(start, end).map((item, offset) => {
      const row = this.#rows.get(item) ?? this.#tab.createRow(item);
      Object.assign(row, {
        role: "option",
        ariaSelected: item === this.#selectedItem,
        ariaPosInSet: start + offset + 1,
        ariaSetSize: this.#items.length,
        onclick: () => this.#onSelect(item),
      });
      row.style.cssText = `top: ${(start + offset) * rowHeightPx}px; height: ${rowHeightPx}px`;
      return [item, row];
    });
    this.#rows = new Map(rows);
    this.#replaceRows([...this.#rows.values()]);
  }

  /** Rows that remain are not detached, because that would end a touch that started on one. */
  #replaceRows(rows) {
    const parent = getElement("rows");
    for (const row of [...parent.children]) if (!rows.includes(row)) row.remove();
    for (const [index, row] of rows.entries()) {
      if (parent.children[index] !== row) parent.insertBefore(row, parent.children[index] ?? null);
    }
  }
}
