// Paints rows of boxes. The work follows the pixels, not the number of boxes.

import { counted, moment } from "./format.js";
import { isSearching, matches } from "./search.js";
import { colourOf, styled } from "./theme.js";

/**
 * @typedef {object} Box
 * @property {number} start
 * @property {number} end
 * @property {string} name What a search looks at.
 * @property {string} [family] It decides the colour, in place of the name.
 * @property {"solid" | "failed" | "hatched" | "mark" | "heading"} look
 * @property {number} id The scene's own number for it.
 *
 * @typedef {object} Scene
 * @property {Box[][]} rows None is empty, and the boxes of each are in order. A heading has its row to itself.
 * @property {number} [origin] Where it begins, if not at 0.
 * @property {number} extent Where it ends.
 * @property {boolean} isTimeline
 * @property {(box: Box) => string} label
 * @property {(box: Box) => [string, string]} describe A title, and the particulars.
 */

export const BOX_HEIGHT = 20;
export const AXIS_HEIGHT = 24;
/** The room on each side, in pixels. */
export const MARGIN = 16;

/** The place of the first box that ends at or after `time`. @type {(row: Box[], time: number) => number} */
export function firstReaching(row, time) {
  let [low, high] = [0, row.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @type {(box: Box) => boolean} */
export const isFound = (box) => box.look !== "hatched" && box.look !== "heading" && matches(box.name);

/** Paints one picture. */
export class Painter {
  #pen;
  #width;
  #from;
  #scale;
  #letterWidth;
  #hatching;
  #ink = Object.fromEntries(
    ["text", "faint", "rule", "paper", "well", "accent", "alarm", "mono", "sans"].map((name) => [name, styled(name)]),
  );

  /** @param {HTMLCanvasElement} canvas @param {number} from @param {number} to */
  constructor(canvas, from, to) {
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    this.#pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.#pen.scale(devicePixelRatio, devicePixelRatio);
    this.#pen.textBaseline = "middle";
    this.#pen.font = `11.5px ${this.#ink.mono}`;
    this.#letterWidth = this.#pen.measureText("m").width;
    this.#width = canvas.clientWidth;
    this.#from = from;
    this.#scale = (this.#width - 2 * MARGIN) / (to - from);
    this.#hatching = this.#hatch();
  }

  #hatch() {
    const tile = new OffscreenCanvas(5, 5);
    const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
    pen.fillStyle = this.#ink.rule;
    for (let step = 0; step < 5; step++) pen.fillRect(step, 4 - step, 1, 1);
    return this.#pen.createPattern(tile, "repeat") ?? this.#ink.rule;
  }

  /** @param {number} time */
  #x(time) {
    return Math.max(-2, Math.min(MARGIN + (time - this.#from) * this.#scale, this.#width + 2));
  }

  /** @param {number} x */
  #time(x) {
    return this.#from + (x - MARGIN) / this.#scale;
  }

  /** Round times, about 130 pixels apart. */
  *#ticks() {
    const least = Math.max(1, 130 / this.#scale);
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = decade * ([1, 2, 5].find((factor) => decade * factor >= least) ?? 10);
    for (let time = Math.ceil(this.#from / step) * step; time < this.#time(this.#width); time += step) {
      yield { x: Math.round(this.#x(time)), text: moment(time, step) };
    }
  }

  /** @param {number} height */
  grid(height) {
    this.#pen.fillStyle = this.#ink.well;
    for (const { x } of this.#ticks()) this.#pen.fillRect(x, 0, 1, height);
  }

  axis() {
    const pen = this.#pen;
    pen.fillStyle = this.#ink.paper;
    pen.fillRect(0, 0, this.#width, AXIS_HEIGHT);
    pen.font = `11px ${this.#ink.sans}`;
    for (const { x, text } of this.#ticks()) {
      pen.fillStyle = this.#ink.rule;
      pen.fillRect(x, 6, 1, AXIS_HEIGHT - 6);
      pen.fillStyle = this.#ink.faint;
      pen.fillText(text, x + 5, AXIS_HEIGHT / 2 + 1);
    }
  }

  /** @param {string} text @param {number} hiddenRows @param {number} y */
  heading(text, hiddenRows, y) {
    const pen = this.#pen;
    pen.fillStyle = this.#ink.well;
    pen.fillRect(0, y, this.#width, BOX_HEIGHT - 1);
    pen.fillStyle = this.#ink.text;
    pen.fillText(`${hiddenRows > 0 ? "▸" : "▾"} ${text}`, MARGIN, y + BOX_HEIGHT / 2);
    pen.fillStyle = this.#ink.faint;
    const more = hiddenRows > 0 ? counted(hiddenRows, "more row") : "";
    pen.fillText(more, MARGIN + (text.length + 4) * this.#letterWidth, y + BOX_HEIGHT / 2);
  }

  /** Of the boxes that share a pixel, one is painted: one that the search finds, if there is any.
   * @param {Box[]} row @param {number} y @param {Scene} scene */
  row(row, y, scene) {
    const last = this.#time(this.#width);
    for (let place = firstReaching(row, this.#time(0)); place < row.length && row[place].start <= last; ) {
      let box = row[place++];
      const [left, right] = [this.#x(box.start), this.#x(box.end)];
      if (right - left < 1) {
        if (box.look === "hatched") continue;
        const next = Math.max(place, firstReaching(row, this.#time(Math.floor(right) + 1)));
        while (isSearching() && place < next && !isFound(box)) box = row[place++];
        place = next;
      }
      this.#box(box, left, right - left, y, scene);
    }
    this.#pen.globalAlpha = 1;
  }

  /** @param {Box} box @param {number} x @param {number} width @param {number} y @param {Scene} scene */
  #box(box, x, width, y, scene) {
    const pen = this.#pen;
    pen.globalAlpha = !isSearching() || isFound(box) ? 1 : 0.22;
    if (box.look === "mark") {
      pen.fillStyle = this.#ink.accent;
      pen.fill(new Path2D(`M${x} ${y + BOX_HEIGHT - 3} l-4.5 -9 h9 z`));
      return;
    }
    const isThinFind = width < 3 && isSearching() && isFound(box);
    pen.fillStyle =
      box.look === "hatched" ? this.#hatching : isThinFind ? this.#ink.accent : colourOf(box.family ?? box.name);
    pen.beginPath();
    if (width < 4) pen.rect(Math.floor(x), y, Math.max(1, Math.round(width)), BOX_HEIGHT - 1);
    else pen.roundRect(x, y, width - 1, BOX_HEIGHT - 1, 2);
    pen.fill();
    if (box.look === "failed") {
      pen.fillStyle = this.#ink.alarm;
      pen.fillRect(x, y + BOX_HEIGHT - 4, Math.max(1, width - 1), 3);
    }
    const letters = Math.floor((width - 8) / this.#letterWidth);
    if (letters < 3) return;
    const label = scene.label(box);
    pen.globalAlpha = Math.max(pen.globalAlpha, 0.5);
    if (box.look === "hatched" && label.length > letters) return;
    pen.fillStyle = box.look === "hatched" ? this.#ink.faint : this.#ink.text;
    pen.fillText(
      label.length > letters ? `${label.slice(0, letters - 1)}…` : label,
      x + 4,
      y + BOX_HEIGHT / 2,
      width - 6,
    );
  }

  /** @param {Box} box @param {number} y */
  outline(box, y) {
    const [left, right] = box.look === "heading" ? [1, this.#width] : [this.#x(box.start), this.#x(box.end)];
    const room = box.look === "mark" ? 7 : 0;
    this.#pen.strokeStyle = this.#ink.text;
    this.#pen.lineWidth = 1.5;
    this.#pen.strokeRect(left - room, y, Math.max(2, right - left - 1) + 2 * room, BOX_HEIGHT - 1);
  }
}
