// The call tree. A search leaves only the ways to what it finds.

import { page } from "./data.js";
import { block, element, gauge, keyHints, leftOut } from "./dom.js";
import { percent, show } from "./format.js";
import { List, nameCell } from "./list.js";
import { isSearching, matches, onSearch } from "./search.js";
import { eventsByNode, measureSwitch, nameOf, placeOf, Stacks } from "./stacks.js";

/** At first, the nodes with this share of the whole are open. */
const OPEN_SHARE = 0.15;
const DEEPEST_INDENT = 48;

export function treeView() {
  const { parents } = page.stacks;
  const events = eventsByNode();
  const measures = page.measures.map(({ name }) => name);
  let stacks = new Stacks(measures[0]);
  /** @type {boolean[]} */
  let isOpen = [];
  /** The matches, their callers and their callees. @type {boolean[]} */
  let isKept = [];
  /** @type {{ node: number, depth: number }[]} */
  let rows = [];

  /** @type {(node: number) => number[]} */
  const childrenOf = (node) => stacks.children[node].filter((child) => isKept[child]);

  /** @param {number} current */
  function listRows(current) {
    rows = [];
    const pending = isKept[0] ? [{ node: 0, depth: 0 }] : [];
    for (let row = pending.pop(); row; row = pending.pop()) {
      rows.push(row);
      const children = isOpen[row.node] ? childrenOf(row.node) : [];
      for (const node of children.reverse()) pending.push({ node, depth: row.depth + 1 });
    }
    list.reset(rows.length, current);
  }

  function startOver() {
    const { totals } = stacks;
    const isMatch = parents.map((_, node) => totals[node] > 0 && matches(nameOf(node)));
    isOpen = totals.map((total) => !isSearching() && total >= OPEN_SHARE * totals[0]);
    isKept = [...isMatch];
    for (let node = 1; node < parents.length; node++) isKept[node] ||= isKept[parents[node]];
    for (let node = parents.length - 1; node > 0 && isSearching(); node--) {
      if (isMatch[node] || isOpen[node]) isOpen[parents[node]] = isKept[parents[node]] = true;
    }
    listRows(0);
    list.moveTo(rows.findIndex(({ node }) => isMatch[node]));
  }

  /** @param {number} index */
  function toggle(index) {
    isOpen[rows[index].node] = !isOpen[rows[index].node];
    listRows(index);
  }

  const list = new List({
    label: "Call tree",
    role: "treegrid",
    columns: "7.4rem 4.6rem 6.4rem 7.4rem minmax(30rem, 1fr)",
    headings: [
      ...["total", "share", "self", events?.name ?? ""].map((title) => block("figure", title)),
      block("", page.functions.noun),
    ],
    cells(index, row) {
      const { node, depth } = rows[index];
      const { totals, own, measure, markOf } = stacks;
      const hasChildren = stacks.children[node].length > 0;
      row.ariaLevel = `${depth + 1}`;
      row.ariaExpanded = hasChildren ? `${isOpen[node]}` : null;
      const name = nameCell(nameOf(node), placeOf(node));
      name.prepend(
        element("span", { className: "twisty", ariaHidden: "true" }, depth > DEEPEST_INDENT ? `${depth}` : ""),
      );
      name.style.setProperty("--depth", `${Math.min(depth, DEEPEST_INDENT)}`);
      name.classList.toggle("found", isSearching() && matches(nameOf(node)));
      return [
        gauge(markOf(node) + show(totals[node], measure.unit), totals[node] / totals[0]),
        block("figure faint", percent(totals[node], totals[0])),
        block(own[node] > 0 ? "figure" : "figure faint", markOf(node) + show(own[node], measure.unit)),
        block("figure", events && node > 0 ? events.markOf(node) + show(events.counts[node], "count") : ""),
        name,
      ];
    },
    onChoose: toggle,
    onKey(index, key) {
      const { node } = rows[index];
      const isUnfolded = isOpen[node] && childrenOf(node).length > 0;
      if (key !== "ArrowLeft" && key !== "ArrowRight") return false;
      if (isUnfolded === (key === "ArrowLeft")) toggle(index);
      else list.moveTo(isUnfolded ? index + 1 : rows.findIndex((row) => row.node === parents[node]));
      return true;
    },
  });
  const choice = measureSwitch(measures, (name) => {
    stacks = new Stacks(name);
    startOver();
  });
  onSearch(startOver);
  startOver();
  const hints = keyHints([
    ["↑ ↓", "move"],
    ["→ ←", "open and close"],
  ]);
  return block("view", block("tools", choice), leftOut(page.stacks.left_out), list.element, hints);
}
