// Rows of one height, of which only those in sight exist.

import { block, element, isShortcut } from "./dom.js";

const ROW_HEIGHT = 26;
let listsMade = 0;

/**
 * @typedef {object} Rows
 * @property {string} label
 * @property {"grid" | "treegrid"} role
 * @property {string} columns Their widths, as for a CSS grid.
 * @property {HTMLElement[]} headings
 * @property {(index: number, row: HTMLElement) => HTMLElement[]} cells
 * @property {(index: number) => void} [onChoose] On a click or Enter.
 * @property {(index: number, key: string) => boolean} [onKey] Says whether it took the key.
 */

export class List {
  length = 0;
  current = 0;
  #id = `list-${++listsMade}`;
  #rows;
  #body = element("div", { className: "rows", role: "rowgroup" });

  /** @param {Rows} rows */
  constructor(rows) {
    this.#rows = rows;
    for (const heading of rows.headings) heading.role = "columnheader";
    const head = element("div", { className: "row head", role: "row" }, ...rows.headings);
    const properties = { className: "list", role: rows.role, ariaLabel: rows.label, tabIndex: 0 };
    this.element = element("div", properties, head, this.#body);
    this.element.style.setProperty("--columns", rows.columns);
    this.element.onscroll = () => this.#draw();
    this.element.onkeydown = (event) => {
      if (event.target === this.element && !isShortcut(event) && this.#take(event.key)) event.preventDefault();
    };
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /** @param {number} length @param {number} current */
  reset(length, current = 0) {
    this.length = length;
    this.element.ariaRowCount = `${length + 1}`;
    this.#body.style.height = `${length * ROW_HEIGHT}px`;
    this.moveTo(current);
  }

  /** @param {number} index */
  moveTo(index) {
    this.current = Math.max(0, Math.min(index, this.length - 1));
    const top = this.current * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + 2 * ROW_HEIGHT - clientHeight));
    this.element.setAttribute("aria-activedescendant", `${this.#id}-${this.current}`);
    this.#draw();
  }

  /** @param {string} key */
  #take(key) {
    const pageful = Math.floor(this.element.clientHeight / ROW_HEIGHT) - 2;
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -pageful, PageDown: pageful, Home: -Infinity, End: Infinity }[
      key
    ];
    if (this.length === 0) return false;
    if (step !== undefined) this.moveTo(this.current + step);
    else if (key === "Enter" || key === " ") this.#rows.onChoose?.(this.current);
    else return this.#rows.onKey?.(this.current, key) ?? false;
    return true;
  }

  #draw() {
    const first = Math.floor(this.element.scrollTop / ROW_HEIGHT);
    const end = Math.min(this.length, first + Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 1);
    const rows = Array.from({ length: end - first }, (_, place) => this.#row(first + place));
    this.#body.replaceChildren(...(this.length > 0 ? rows : [block("empty", "Nothing to show.")]));
  }

  /** @param {number} index */
  #row(index) {
    const row = element("div", { className: "row", role: "row", id: `${this.#id}-${index}` });
    row.ariaRowIndex = `${index + 2}`;
    row.ariaSelected = `${index === this.current}`;
    row.style.top = `${index * ROW_HEIGHT}px`;
    row.onclick = () => {
      // The end of a drag over text is no click.
      if (getSelection()?.type === "Range") return;
      this.moveTo(index);
      this.#rows.onChoose?.(index);
    };
    row.append(...this.#rows.cells(index, row).map((cell) => Object.assign(cell, { role: "gridcell" })));
    return row;
  }
}

/** A name, and after it a remark. @type {(name: string, remark: string) => HTMLElement} */
export function nameCell(name, remark) {
  const title = `${name}  ${remark}`.trim();
  return element("div", { className: "name", title }, name, element("span", { className: "faint" }, remark));
}
