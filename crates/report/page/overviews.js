// The first views of the heap and of a tree of processes.

/** @import { Chart, Lanes, Table } from "./data.js" */
/** @import { Box } from "./painter.js" */
import { Boxes } from "./boxes.js";
import { linesOf, TimeChart } from "./chart.js";
import { page } from "./data.js";
import { block, keyHints, leftOut } from "./dom.js";
import { duration, mark, moment, show } from "./format.js";
import { pictureHints, steered } from "./steering.js";
import { tableOf } from "./table.js";

/** What each function asked the allocator for itself, as far as the tree of stacks has it. @returns {Table} */
function allocatingFunctions() {
  /** @type {Map<number, number[]>} */
  const sums = new Map();
  for (const [node, frame] of page.stacks.frames.entries()) {
    const own = page.stacks.own.map((values, measure) => values[node] + (sums.get(frame)?.[measure] ?? 0));
    if (own.some(Boolean)) sums.set(frame, own);
  }
  return {
    noun: "function that called the allocator",
    columns: page.measures.map(({ name, unit }) => [name, unit]),
    rows: [...sums].map(([frame, own]) => [frame, "", own]),
  };
}

/** @type {(memory: Chart, onChoose: (name: string) => void) => HTMLElement} */
export function memoryView(memory, onChoose) {
  const chart = new TimeChart(linesOf(memory, "Most bytes live", "bytes"), "Most bytes live", "bytes", true);
  const hints = keyHints([
    ["drag, W S", "zoom"],
    ["A D", "move"],
    ["← →", "read off"],
    ["double click, Esc", "show all"],
  ]);
  return block("view", chart.element, leftOut(page.stacks.left_out), tableOf(allocatingFunctions(), onChoose), hints);
}

/** @type {(lanes: Lanes) => HTMLElement} */
export function processView({ bars, cores, left_out }) {
  const extent = bars.reduce(
    (most, [run, bar]) => Math.max(most, page.runs[run].delay_ns + bar.start_ns + bar.wall_ns),
    0,
  );
  /** @type {Box[][]} */
  const rows = [];
  for (const [id, [run, bar]] of bars.entries()) {
    const { label, delay_ns } = page.runs[run];
    const [lastRun, last] = bars[id - 1] ?? [];
    if (label && run !== lastRun) rows.push([{ start: 0, end: extent, name: label, look: "heading", id }]);
    if (run !== lastRun || bar.lane !== last.lane) rows.push([]);
    const [start, look] = [delay_ns + bar.start_ns, /** @type {Box["look"]} */ (bar.has_failed ? "failed" : "solid")];
    rows[rows.length - 1].push({ start, end: start + bar.wall_ns, name: bar.command, family: bar.program, look, id });
  }
  const boxes = new Boxes("Timeline of processes", {
    rows,
    extent,
    isTimeline: true,
    label: (box) => box.name,
    describe({ name, look, id, start }) {
      const { wall_ns, cpu_ns, peak_rss_bytes, pid, bounds = [] } = bars[id][1];
      const [wall, cpu] = [mark(bounds[1]) + duration(wall_ns), mark(bounds[2]) + duration(cpu_ns)];
      const times = `${wall} · CPU ${cpu} · at ${moment(start, 1e5)}`;
      const peak = mark(bounds[3]) + show(peak_rss_bytes, "bytes");
      return [name, look === "heading" ? "" : `${times} · peak ${peak} · process ${pid}`];
    },
  });
  const title = "Busy cores (an estimate)";
  const chart = new TimeChart(linesOf(cores, title, "count"), title, "count", false);
  chart.element.classList.add("strip");
  chart.element.ondblclick = () => boxes.setRange(0, extent);
  chart.onZoom = (from, to) => boxes.setRange(from, to);
  boxes.onRange = (from, to) => chart.setRange(from, to);
  boxes.setRange(0, extent);
  return block("view", leftOut(left_out), chart.element, steered(boxes), pictureHints());
}

/** @type {(lanes: Lanes) => Table} */
export function commandTable({ bars }) {
  return {
    noun: "command",
    columns: [
      ["self", "nanoseconds"],
      ["wall", "nanoseconds"],
      ["cpu", "nanoseconds"],
      ["peak RSS", "bytes"],
      ["start", "nanoseconds"],
    ],
    rows: bars.map(([run, { command, self_ns, wall_ns, cpu_ns, peak_rss_bytes, start_ns, bounds }]) => [
      command,
      page.runs[run].label ?? "",
      [self_ns, wall_ns, cpu_ns, peak_rss_bytes, start_ns],
      bounds,
    ]),
  };
}
