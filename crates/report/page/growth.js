// Live memory over time, stacked by function, and what has grown in the span that is shown.

/** @import { Growth, Table } from "./data.js" */
import { TimeChart } from "./chart.js";
import { block, element, keyHints } from "./dom.js";
import { moment, show } from "./format.js";
import { tableOf } from "./table.js";
import { colourOf, styled } from "./theme.js";

const BANDS = 8;

/** Each band is drawn from zero, over those that lie higher. @type {(growth: Growth) => [number[], uPlot.Series][]} */
function bandsOf({ times_ns, functions }) {
  const rest = times_ns.map((_, at) => functions.slice(BANDS).reduce((sum, { live }) => sum + live[at], 0));
  const others = functions.length > BANDS ? [{ name: "[other functions]", live: rest }] : [];
  let below = times_ns.map(() => 0);
  /** @type {[number[], uPlot.Series][]} */
  const bands = [...functions.slice(0, BANDS), ...others].map(({ name, live }) => {
    below = below.map((sum, at) => sum + live[at]);
    /** @type {uPlot.Series} */
    const series = {
      label: name.length > 40 ? `${name.slice(0, 39)}…` : name,
      stroke: () => styled("faint"),
      fill: () => colourOf(name),
      width: 0.5,
      points: { show: false },
      value: (_, __, ___, at) => (at === null ? "–" : show(live[at], "bytes")),
    };
    return [below, series];
  });
  return bands.reverse();
}

/** From the last step before `from` to the first after `to`. @type {(growth: Growth, from: number, to: number) => [string, Table]} */
function grownIn({ times_ns, functions }, from, to) {
  const first = Math.max(0, times_ns.filter((time) => time <= from).length - 1);
  const last = Math.min(times_ns.length - 1, times_ns.filter((time) => time < to).length);
  /** @type {Table} */
  const table = {
    noun: "function",
    columns: [
      ["growth", "bytes"],
      ["at the start", "bytes"],
      ["at the end", "bytes"],
      ["most", "bytes"],
    ],
    rows: functions.map(({ name, place, live }) => [
      name,
      place,
      [live[last] - live[first], live[first], live[last], Math.max(...live.slice(first, last + 1))],
    ]),
  };
  const [start, end] = [first, last].map((at) => moment(times_ns[at], 1e7));
  return [`What grew from ${start} to ${end}`, table];
}

/** @type {(growth: Growth, onChoose: (name: string) => void) => HTMLElement} */
export function growthView(growth, onChoose) {
  /** @type {uPlot.Series} */
  const resident = {
    label: "Resident",
    stroke: () => styled("text"),
    dash: [4, 4],
    points: { show: false },
    value: (_, value) => (value === null ? "–" : show(value, "bytes")),
  };
  const lines = { times: growth.times_ns, series: [...bandsOf(growth), [growth.resident, resident]] };
  const chart = new TimeChart(
    /** @type {import("./chart.js").Lines} */ (lines),
    "Live bytes by function",
    "bytes",
    true,
  );
  chart.element.classList.add("stacked");
  const title = element("p", { className: "span", ariaLive: "polite" });
  /** @type {Table} */
  const table = grownIn(growth, 0, Infinity)[1];
  const list = tableOf(table, onChoose);
  chart.onRange = (from, to) => {
    const [words, { rows }] = grownIn(growth, from, to);
    [title.textContent, table.rows] = [words, rows];
    list.dispatchEvent(new Event("change"));
  };
  chart.onRange(0, Infinity);
  const hints = keyHints([
    ["drag, W S", "choose a span"],
    ["A D", "move"],
    ["← →", "read off"],
    ["double click, Esc", "show all"],
  ]);
  return block("view", chart.element, title, list, hints);
}
