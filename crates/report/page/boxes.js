// A picture of boxes that can be zoomed, moved and walked: a timeline or a flame graph.

/** @import { Box, Scene } from "./painter.js" */
import { block, element, faint } from "./dom.js";
import { AXIS_HEIGHT, BOX_HEIGHT, firstReaching, isFound, MARGIN, Painter } from "./painter.js";
import { onSearch } from "./search.js";
import { onTheme } from "./theme.js";

/** @typedef {{ row: Box[], place: number }} Spot */

/** How far from a thin box the pointer may be, in pixels. */
const REACH = 4;
/** A folded heading still shows this many rows, and a picture with more than a screenful starts folded. */
const FOLDED_ROWS = 5;
const SCREENFUL = 30;

export class Boxes {
  from = 0;
  to = 1;
  /** @type {Spot | null} */
  selected = null;
  /** @type {(box: Box) => void} */
  onSelect = () => {};
  /** @type {(from: number, to: number) => void} */
  onRange = () => {};
  canvas = element("canvas");
  details = element("div", { className: "details", ariaLive: "polite" });
  /** The rows that are not folded away. @type {Box[][]} */
  #rows = [];
  /** @type {Set<Box>} */
  #folded = new Set();
  /** How many rows each heading hides. @type {Map<Box, number>} */
  #hidden = new Map();
  #filler = element("div");
  #isDue = false;

  /** @param {string} label @param {Scene} scene */
  constructor(label, scene) {
    const properties = { className: "boxes", role: "application", ariaLabel: label, tabIndex: 0 };
    this.element = element("div", properties, this.canvas, this.#filler);
    this.element.onscroll = () => this.#redraw();
    this.scene = scene;
    this.present(scene);
    new ResizeObserver(() => this.#draw()).observe(this.element);
    onSearch(() => this.#redraw());
    onTheme(() => this.#redraw());
  }

  /** @param {Scene} scene */
  present(scene) {
    [this.scene, this.selected] = [scene, null];
    this.details.replaceChildren(
      faint(scene.rows.length > 0 ? "Select a box to see its figures." : "Nothing to show."),
    );
    const headings = scene.rows.map(([first]) => first).filter(isHeading);
    this.#folded = new Set(headings.length > 1 && scene.rows.length > SCREENFUL ? headings : []);
    this.#arrange();
    this.setRange(0, scene.extent);
  }

  get #top() {
    return this.scene.isTimeline ? AXIS_HEIGHT : 8;
  }

  get box() {
    return this.selected?.row[this.selected.place];
  }

  /** What one pixel stands for. */
  get pixel() {
    return (this.to - this.from) / (this.canvas.clientWidth - 2 * MARGIN);
  }

  #arrange() {
    let [heading, below] = [this.scene.rows[0]?.[0], 0];
    this.#hidden.clear();
    this.#rows = this.scene.rows.filter(([first]) => {
      [heading, below] = isHeading(first) ? [first, 0] : [heading, below + 1];
      const isHidden = below > FOLDED_ROWS && this.#folded.has(heading);
      if (isHidden) this.#hidden.set(heading, below - FOLDED_ROWS);
      return !isHidden;
    });
    this.#filler.style.height = `${this.#top + (this.#rows.length + 1) * BOX_HEIGHT}px`;
    this.#redraw();
  }

  #redraw() {
    if (!this.#isDue) requestAnimationFrame(() => this.#draw());
    this.#isDue = true;
  }

  #draw() {
    this.#isDue = false;
    const { clientHeight, scrollTop } = this.element;
    if (clientHeight === 0) return;
    Object.assign(this.canvas.style, { height: `${clientHeight}px`, marginBottom: `${-clientHeight}px` });
    const painter = new Painter(this.canvas, this.from, this.to);
    if (this.scene.isTimeline) painter.grid(clientHeight);
    const first = Math.max(0, Math.floor(scrollTop / BOX_HEIGHT) - 1);
    for (const [place, row] of this.#rows.slice(first, first + clientHeight / BOX_HEIGHT + 2).entries()) {
      const y = this.#top + (first + place) * BOX_HEIGHT - scrollTop;
      if (isHeading(row[0])) painter.heading(row[0].name, this.#hidden.get(row[0]) ?? 0, y);
      else painter.row(row, y, this.scene);
      if (this.box && row === this.selected?.row) painter.outline(this.box, y);
    }
    if (this.scene.isTimeline) painter.axis();
  }

  /** @param {number} from @param {number} to */
  setRange(from, to) {
    const origin = this.scene.origin ?? 0;
    const extent = Math.max(this.scene.extent, origin + 1);
    const span = Math.min(extent - origin, Math.max(to - from, this.scene.isTimeline ? 10 : 1));
    this.from = Math.max(origin, Math.min((from + to - span) / 2, extent - span));
    this.to = this.from + span;
    this.onRange(this.from, this.to);
    this.#redraw();
  }

  /** Without a centre, it is the selected box if that is in sight. @param {number} factor @param {number} [centre] */
  zoom(factor, centre) {
    const { box, from, to } = this;
    const isInSight = box && box.end >= from && box.start <= to;
    const fixed = centre ?? (isInSight ? Math.max(box.start, from) + Math.min(box.end, to) : from + to) / 2;
    this.setRange(fixed - (fixed - from) * factor, fixed + (to - fixed) * factor);
  }

  /** @param {number} distance */
  pan(distance) {
    this.setRange(this.from + distance, this.to + distance);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + (x - MARGIN) * this.pixel;
  }

  /** @param {number} x @param {number} y @returns {Spot | null} */
  spotAt(x, y) {
    const row = y < this.#top ? null : this.#rows[Math.floor((y + this.element.scrollTop - this.#top) / BOX_HEIGHT)];
    if (!row) return null;
    const time = this.timeAt(x);
    const place = nearest(row, time);
    const isNear = isHeading(row[0]) || distanceTo(row[place], time) <= REACH * this.pixel;
    return isNear ? { row, place } : null;
  }

  /** Selects a box, and brings it into sight. @param {Spot} spot */
  select(spot) {
    this.selected = spot;
    const box = spot.row[spot.place];
    if (!this.#rows.includes(spot.row)) {
      const above = this.scene.rows.slice(0, this.scene.rows.indexOf(spot.row)).map(([first]) => first);
      this.#folded.delete(above.findLast(isHeading) ?? box);
      this.#arrange();
    }
    const top = this.#rows.indexOf(spot.row) * BOX_HEIGHT;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + this.#top + BOX_HEIGHT - clientHeight));
    const isOutside = box.start >= this.to || box.end <= this.from;
    if (isOutside) this.pan((box.start + box.end - this.from - this.to) / 2);
    const [title, particulars] = this.scene.describe(box);
    this.details.replaceChildren(block("name", title), faint(particulars));
    this.onSelect(box);
    this.#redraw();
  }

  /** Fills the picture with the selected box, or folds the rows under a heading. */
  open() {
    const { box } = this;
    if (box?.look === "heading") {
      if (!this.#folded.delete(box)) this.#folded.add(box);
      this.#arrange();
    } else if (box?.look === "mark") {
      this.zoom(0.1);
    } else if (box) {
      const room = this.scene.isTimeline ? (box.end - box.start) / 20 : 0;
      this.setRange(box.start - room, box.end + room);
    }
  }

  /** @param {number} across @param {number} down */
  walk(across, down) {
    const { selected, box } = this;
    const row = this.#rows[selected ? this.#rows.indexOf(selected.row) + down : 0];
    if (!row) return;
    const [from, to] = [Math.max(box?.start ?? 0, this.from), Math.min(box?.end ?? this.to, this.to)];
    const place = selected && across ? selected.place + across : widestIn(row, from, to);
    if (row[place]) this.select({ row, place });
  }

  /** Goes to the next box that the search finds, in the order of their starts. @param {1 | -1} direction */
  find(direction) {
    const spots = this.scene.rows.flatMap((row) => row.flatMap((box, place) => (isFound(box) ? [{ row, place }] : [])));
    spots.sort((one, other) => one.row[one.place].start - other.row[other.place].start);
    const current = spots.findIndex(({ row, place }) => row[place] === this.box);
    const next = spots.at(current < 0 ? Math.min(direction, 0) : (current + direction) % spots.length);
    if (!next) return;
    this.select(next);
    const { start, end } = next.row[next.place];
    if (end > start && end - start < 30 * this.pixel) this.setRange(start - 4 * (end - start), end + 4 * (end - start));
  }
}

/** @type {(box: Box) => boolean} */
const isHeading = (box) => box.look === "heading";

/** @type {(box: Box, time: number) => number} */
const distanceTo = (box, time) => Math.max(box.start - time, time - box.end, 0);

/** @type {(row: Box[], time: number) => number} */
function nearest(row, time) {
  const after = Math.min(firstReaching(row, time), row.length - 1);
  return after > 0 && distanceTo(row[after - 1], time) < distanceTo(row[after], time) ? after - 1 : after;
}

/** The box that covers most of a range, or else the nearest. @type {(row: Box[], from: number, to: number) => number} */
function widestIn(row, from, to) {
  let [widest, most] = [nearest(row, (from + to) / 2), 0];
  for (let place = firstReaching(row, from); place < row.length && row[place].start < to; place++) {
    const covered = Math.min(row[place].end, to) - Math.max(row[place].start, from);
    if (covered > most) [widest, most] = [place, covered];
  }
  return widest;
}
