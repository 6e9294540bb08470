// A table that can be sorted and searched.

/** @import { Table } from "./data.js" */
import { page } from "./data.js";
import { block, element, gauge } from "./dom.js";
import { mark, show } from "./format.js";
import { List, nameCell } from "./list.js";
import { matches, onSearch } from "./search.js";

/** @param {Table} table */
function namedRows(table) {
  return table.rows.map(([who, remark, figures, bounds]) => {
    const [name, place] = typeof who === "number" ? [page.names[who], page.places[who]] : [who, ""];
    return { name, remark: [place, remark].filter(Boolean).join(" · "), figures, bounds };
  });
}

/** A `change` event makes it read its rows again. @type {(table: Table, onChoose?: (name: string) => void) => HTMLElement} */
export function tableOf(table, onChoose) {
  let all = namedRows(table);
  const byName = table.columns.length;
  const compareNames = new Intl.Collator("en", { numeric: true }).compare;
  let [sorted, isReversed, shown, largest] = [0, false, all, 1];

  const headings = [...table.columns.map(([title]) => title), table.noun].map((title, column) => {
    const onclick = () => {
      [sorted, isReversed] = [column, column === sorted && !isReversed];
      arrange();
    };
    return block(column === byName ? "" : "figure", element("button", { onclick }, title));
  });
  const list = new List({
    label: `Table by ${table.noun}`,
    role: "grid",
    columns: `repeat(${byName}, clamp(5.2rem, 9vw, 7.4rem)) minmax(16rem, 1fr)`,
    headings,
    cells(index) {
      const { name, remark, figures, bounds } = shown[index];
      const cells = figures.map((figure, column) => {
        const text = figure === null ? "?" : mark(bounds?.[column]) + show(figure, table.columns[column][1]);
        return column === sorted
          ? gauge(text, Math.max(figure ?? 0, 0) / largest)
          : block(figure ? "figure" : "figure faint", text);
      });
      return [...cells, nameCell(name, remark)];
    },
    onChoose: (index) => onChoose?.(shown[index].name),
  });

  function arrange() {
    /** @type {(row: (typeof all)[number]) => number} */
    const figure = (row) => row.figures[sorted] ?? 0;
    shown = all.filter((row) => matches(row.name) || matches(row.remark));
    shown.sort((one, other) => (sorted === byName ? compareNames(one.name, other.name) : figure(other) - figure(one)));
    if (isReversed) shown.reverse();
    largest = all.reduce((most, row) => Math.max(most, figure(row)), 1);
    for (const [column, heading] of headings.entries()) {
      heading.ariaSort = column !== sorted ? null : isReversed === (column === byName) ? "descending" : "ascending";
    }
    list.reset(shown.length);
  }

  list.element.addEventListener("change", () => {
    all = namedRows(table);
    arrange();
  });
  onSearch(arrange);
  arrange();
  return list.element;
}
