// A flame graph, with the outermost frame on top.

/** @import { Box, Scene } from "./painter.js" */
import { Boxes } from "./boxes.js";
import { page } from "./data.js";
import { block, leftOut } from "./dom.js";
import { counted, percent, show } from "./format.js";
import { isSearching, matches, onSearch } from "./search.js";
import { eventsByNode, measureSwitch, nameOf, placeOf, Stacks } from "./stacks.js";
import { pictureHints, steered } from "./steering.js";

/** @type {(stacks: Stacks) => Scene} */
function flames({ totals, own, children, measure, markOf }) {
  const events = eventsByNode();
  /** @type {(id: number, start: number) => Box} */
  const boxOf = (id, start) => ({ start, end: start + totals[id], name: nameOf(id), look: "solid", id });
  /** @type {(box: Box) => Box[]} */
  const callees = ({ id, start }) => {
    let end = start;
    return children[id].map((child) => {
      end += totals[child];
      return boxOf(child, end - totals[child]);
    });
  };
  const rows = [];
  for (let row = totals[0] > 0 ? [boxOf(0, 0)] : []; row.length > 0; row = row.flatMap(callees)) rows.push(row);
  return {
    rows,
    extent: totals[0],
    isTimeline: false,
    label: (box) => box.name,
    describe({ id, name }) {
      const total = `${markOf(id)}${show(totals[id], measure.unit)} (${percent(totals[id], totals[0])})`;
      const isCounted = events && id > 0 && events.counts[id] !== totals[id];
      const count = isCounted && events.markOf(id) + counted(events.counts[id], events.noun);
      const self = `self ${markOf(id)}${show(own[id], measure.unit)}`;
      return [name, [total, self, count, placeOf(id)].filter(Boolean).join(" · ")];
    },
  };
}

/** The whole, and how much of it is under what the search finds. @type {(stacks: Stacks) => string} */
function flameCaption({ totals, own, measure, markOf }) {
  const whole = `${measure.title}: ${markOf(0)}${show(totals[0], measure.unit)}`;
  if (!isSearching()) return whole;
  const isUnder = [false];
  for (let node = 1; node < own.length; node++)
    isUnder.push(isUnder[page.stacks.parents[node]] || matches(nameOf(node)));
  const found = own.reduce((sum, value, node) => (isUnder[node] ? sum + value : sum), 0);
  return `${whole}, of which ${show(found, measure.unit)} (${percent(found, totals[0])}) under the matches`;
}

/** @type {(measures: string[]) => HTMLElement} */
export function flameView(measures) {
  let stacks = new Stacks(measures[0]);
  const boxes = new Boxes("Flame graph", flames(stacks));
  const caption = block("caption", flameCaption(stacks));
  const choice = measureSwitch(measures, (name) => {
    stacks = new Stacks(name);
    boxes.present(flames(stacks));
    caption.textContent = flameCaption(stacks);
  });
  onSearch(() => caption.replaceChildren(flameCaption(stacks)));
  const tools = block("tools", measures.length > 1 ? choice : null, caption);
  return block("view", tools, leftOut(page.stacks.left_out), steered(boxes), pictureHints());
}
