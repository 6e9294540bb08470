// The tree of stacks, by one of its measures.

import { page } from "./data.js";
import { block, element } from "./dom.js";
import { mark } from "./format.js";

export class Stacks {
  /** @param {string} name */
  constructor(name) {
    const place = page.measures.findIndex((measure) => measure.name === name);
    const { parents } = page.stacks;
    this.measure = page.measures[place];
    this.own = page.stacks.own[place];
    /** What stands before the figures of a node. @type {(node: number) => string} */
    this.markOf = (node) => mark(page.stacks.bounds[place][page.stacks.frames[node]]);
    const totals = [...this.own];
    /** The largest first, and none that has nothing. @type {number[][]} */
    this.children = parents.map(() => []);
    for (let node = parents.length - 1; node > 0; node--) {
      totals[parents[node]] += totals[node];
      if (totals[node] > 0) this.children[parents[node]].push(node);
    }
    for (const children of this.children) children.sort((one, other) => totals[other] - totals[one]);
    this.totals = totals;
  }
}

/** @type {(node: number) => string} */
export const nameOf = (node) => page.names[page.stacks.frames[node]];

/** @type {(node: number) => string} */
export const placeOf = (node) => page.places[page.stacks.frames[node]];

/** What `report` counts for each function, by node, if the recording has such a count. */
export function eventsByNode() {
  if (!page.events) return null;
  const { name, noun, with_callees } = page.events;
  const stacks = new Stacks(name);
  return { name, noun, markOf: stacks.markOf, counts: with_callees ? stacks.totals : stacks.own };
}

let switchesMade = 0;

/** Radio buttons, of which the first is chosen. @type {(names: string[], onChoose: (name: string) => void) => HTMLElement} */
export function measureSwitch(names, onChoose) {
  const group = `measure-${++switchesMade}`;
  const choices = names.map((name, place) => {
    const input = element("input", {
      type: "radio",
      name: group,
      checked: place === 0,
      onchange: () => onChoose(name),
    });
    return element("label", { title: page.measures.find((measure) => measure.name === name)?.title }, input, name);
  });
  return Object.assign(block("switch", ...choices), { role: "radiogroup", ariaLabel: "Measure" });
}
