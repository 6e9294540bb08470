// Each thread's calls over time, with the lines that the program printed.

/** @import { Calls, LogLine, Track } from "./data.js" */
/** @import { Box } from "./painter.js" */
import { Boxes } from "./boxes.js";
import { page } from "./data.js";
import { block, leftOut } from "./dom.js";
import { counted, duration, moment } from "./format.js";
import { List, nameCell } from "./list.js";
import { matches, onSearch } from "./search.js";
import { pictureHints, steered } from "./steering.js";

/** @typedef {{ line: LogLine, box: Box, row: Box[], place: number }} Mark */

/** @type {(track: Track) => string} */
const titleOf = ({ run, title }) => [page.runs[run].label, title].filter(Boolean).join(": ");

/**
 * A row for each depth. A call's id is its place in `drawn`, and that of a hatched box the calls that it stands for.
 * @type {(track: Track, drawn: { frame: number, remark: string }[]) => Box[][]}
 */
function callRows(track, drawn) {
  const delay = page.runs[track.run].delay_ns;
  /** @type {Box[][]} */
  const rows = [];
  // The thread and each open call, with the time up to which the row below it is filled.
  const open = [{ filled: delay + (track.start_ns ?? 0), end: delay + track.end_ns, hidden: track.hidden_last }];
  /** @type {(box: Box) => void} */
  const add = (box) => {
    rows[open.length - 1] ??= [];
    rows[open.length - 1].push(box);
    open[open.length - 1].filled = box.end;
  };
  /** @type {(end: number, calls: number) => void} */
  const hatch = (end, calls) => {
    if (calls > 0) add({ start: open[open.length - 1].filled, end, name: "", look: "hatched", id: calls });
  };
  /** @type {(depth: number) => void} */
  const closeDownTo = (depth) => {
    for (; open.length > depth + 1; open.pop()) hatch(open[open.length - 1].end, open[open.length - 1].hidden);
  };
  let start = delay;
  for (const [call, frame] of track.frames.entries()) {
    start += track.gaps[call];
    const end = start + track.durations[call];
    closeDownTo(track.depths[call]);
    hatch(start, track.hidden_before[call]);
    add({ start, end, name: page.names[frame], look: "solid", id: drawn.length });
    drawn.push({ frame, remark: track.remarks[call] ?? "" });
    open.push({ filled: start, end, hidden: track.hidden_after[call] });
  }
  closeDownTo(-1);
  return rows;
}

/** The lines in the order of time, and by track the row of their marks. @param {Calls} calls */
function marksOf({ log, tracks }) {
  /** @type {Map<number, Box[]>} */
  const rows = new Map();
  const timed = log.map((line) => ({ line, time: line.time_ns + page.runs[tracks[line.track].run].delay_ns }));
  timed.sort((one, other) => one.time - other.time);
  /** @type {Mark[]} */
  const marks = timed.map(({ line, time }, id) => {
    const row = rows.get(line.track) ?? [];
    const place = row.push({ start: time, end: time, name: line.text, look: "mark", id }) - 1;
    rows.set(line.track, row);
    return { line, box: row[place], row, place };
  });
  return { marks, rows };
}

/** @type {(marks: Mark[], calls: Calls, boxes: Boxes) => HTMLElement} */
function logOf(marks, { tracks }, boxes) {
  let shown = marks;
  const hasSeveral = Object.keys(tracks).length > 1;
  const list = new List({
    label: "Log",
    role: "grid",
    columns: "8rem 6rem 1fr",
    headings: [block("figure", "time"), block("", "stream"), block("", "line")],
    cells(index) {
      const { line, box } = shown[index];
      const stream = block(`stream ${line.stream === "stdout" ? "faint" : "warm"}`, line.stream);
      const text = nameCell(line.text, hasSeveral ? titleOf(tracks[line.track]) : "");
      return [block("figure faint", `${(box.start / 1e9).toFixed(6)} s`), stream, text];
    },
    onChoose: (index) => boxes.select(shown[index]),
  });
  const filter = () => {
    shown = marks.filter(({ line }) => matches(line.text));
    list.reset(shown.length);
  };
  boxes.onSelect = (box) => {
    if (box.look === "mark") list.moveTo(shown.indexOf(marks[box.id]));
  };
  onSearch(filter);
  filter();
  list.element.classList.add("log");
  list.element.style.setProperty("--lines", `${marks.length}`);
  return list.element;
}

/** @type {(calls: Calls) => HTMLElement} */
export function timelineView(calls) {
  /** @type {{ frame: number, remark: string }[]} */
  const drawn = [];
  const { marks, rows: markRows } = marksOf(calls);
  const tracks = Object.entries(calls.tracks);
  const extent = tracks.reduce((most, [, track]) => Math.max(most, page.runs[track.run].delay_ns + track.end_ns), 0);
  const rows = tracks.flatMap(([number, track]) => {
    /** @type {Box} */
    const heading = { start: 0, end: extent, name: titleOf(track), look: "heading", id: track.calls };
    return [[heading], markRows.get(Number(number)) ?? [], ...callRows(track, drawn)].filter((row) => row.length > 0);
  });
  const boxes = new Boxes("Timeline of calls", {
    rows,
    origin: rows.reduce((first, [box]) => (box.look === "heading" ? first : Math.min(first, box.start)), extent),
    extent,
    isTimeline: true,
    label: ({ look, name, id }) => (look === "hatched" ? counted(id, "call") : name + drawn[id].remark),
    describe({ look, name, id, start, end }) {
      const [length, at] = [duration(end - start), `at ${moment(start, Math.min((end - start) / 10, 1000) || 1000)}`];
      if (look === "heading") return [name, counted(id, "call")];
      if (look === "mark") return [name, `${marks[id].line.stream} · ${at}`];
      if (look === "hatched") return [`${counted(id, "call")} left out`, `somewhere in these ${length} · ${at}`];
      return [name + drawn[id].remark, [length, at, page.places[drawn[id].frame]].filter(Boolean).join(" · ")];
    },
  });
  const log = marks.length > 0 ? logOf(marks, calls, boxes) : null;
  return block("view", leftOut(calls.left_out), steered(boxes), log, pictureHints());
}
