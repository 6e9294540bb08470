// A figure over time, drawn by uPlot.

/** @import { Chart, Unit } from "./data.js" */
import { element, isShortcut } from "./dom.js";
import { duration, moment, show } from "./format.js";
import { MARGIN } from "./painter.js";
import { onTheme, styled } from "./theme.js";

const LEGEND_HEIGHT = 30;

/** @typedef {{ times: number[], series: [(number | null)[], uPlot.Series][] }} Lines */

/** The last step is repeated, which gives it its width. @type {(chart: Chart, title: string, unit: Unit) => Lines} */
export function linesOf(chart, title, unit) {
  /** @type {Lines["series"]} */
  const series = chart.lines.map(([which, values], place) => [
    [...values, values.at(-1) ?? 0],
    lineOf(which ? `${title}, ${which}` : title, unit, place),
  ]);
  return { times: series[0][0].map((_, step) => step * chart.step_ns), series };
}

export class TimeChart {
  /** @type {(from: number, to: number) => void} */
  onZoom = () => {};
  /** Also when the keys have changed it. @type {(from: number, to: number) => void} */
  onRange = () => {};
  #plot;
  #extent;

  /** Without `hasAxes`, it lines up with a timeline below it.
   * @param {Lines} lines @param {string} title @param {Unit} unit @param {boolean} hasAxes */
  constructor({ times, series }, title, unit, hasAxes) {
    this.element = element("div", { className: "chart", role: hasAxes ? "application" : "img", ariaLabel: title });
    this.#extent = times[times.length - 1];
    const axis = {
      stroke: () => styled("faint"),
      font: `11px ${styled("sans")}`,
      grid: { stroke: () => styled("well"), width: 1 },
      ticks: { show: false },
    };
    /** @type {uPlot.Options} */
    const options = {
      width: 600,
      height: 200,
      padding: [12, hasAxes ? 32 : MARGIN, 0, hasAxes ? 8 : MARGIN],
      scales: { x: { time: false }, y: { range: (_, __, most) => [0, Math.max(most ?? 0, 1) * 1.04] } },
      cursor: { y: false, points: { show: false } },
      hooks: {
        setSelect: [(plot) => this.#onDrag(plot)],
        setScale: [({ scales }, key) => key === "x" && this.onRange(scales.x.min ?? 0, scales.x.max ?? Infinity)],
      },
      axes: [
        {
          ...axis,
          show: hasAxes,
          size: 26,
          space: 110,
          values: (_, at, __, ___, step) => at.map((time) => moment(time, step)),
        },
        {
          ...axis,
          ...(hasAxes ? { size: 70 } : { size: 0, gap: -4, align: 1, incrs: [1, 2, 4, 8, 16, 32, 64, 128, 256] }),
          space: hasAxes ? 40 : 16,
          values: (_, ticks) => ticks.map((tick) => (tick === 0 ? "" : show(tick, unit))),
        },
      ],
      series: [
        { label: "At", value: (_, time) => (time === null ? "–" : duration(time)) },
        ...series.map(([, line]) => line),
      ],
    };
    this.#plot = new uPlot(options, [times, ...series.map(([values]) => values)], this.element);
    if (hasAxes) this.#steerByKeys();
    onTheme(() => this.#plot.redraw());
    new ResizeObserver(() => {
      const { clientWidth: width, clientHeight: height } = this.element;
      const legend = LEGEND_HEIGHT * Math.ceil(series.length / 4);
      if (width > 0) this.#plot.setSize({ width, height: height - legend });
    }).observe(this.element);
  }

  /** @param {number} min @param {number} max */
  setRange(min, max) {
    this.#plot.setScale("x", { min, max });
  }

  /** @param {uPlot} plot */
  #onDrag(plot) {
    const { left, width } = plot.select;
    if (width > 0) this.onZoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }

  #steerByKeys() {
    const plot = this.#plot;
    this.element.tabIndex = 0;
    this.element.onkeydown = (event) => {
      const { min = 0, max = this.#extent } = plot.scales.x;
      const key = event.key.toLowerCase();
      const width = plot.over.clientWidth;
      const step = { arrowleft: -1, arrowright: 1 }[key];
      const factor = { w: 0.6, "+": 0.6, s: 1.6, "-": 1.6, a: 1, d: 1, escape: Infinity, 0: Infinity }[key];
      if (isShortcut(event) || (step ?? factor) === undefined) return;
      event.preventDefault();
      if (step)
        plot.setCursor({ left: Math.max(0, Math.min((plot.cursor.left ?? 0) + (step * width) / 100, width)), top: 1 });
      if (!factor) return;
      const [first, second] = [plot.data[0][0], plot.data[0][1]];
      const span = Math.min(Math.max((max - min) * factor, second - first), this.#extent - first);
      const centre = (min + max) / 2 + (({ a: -1, d: 1 }[key] ?? 0) * span) / 5;
      const from = Math.max(first, Math.min(centre - span / 2, this.#extent - span));
      this.setRange(from, from + span);
    };
  }
}

/** @type {(label: string, unit: Unit, place: number) => uPlot.Series} */
function lineOf(label, unit, place) {
  return {
    label,
    stroke: () => styled(["accent", "text", "faint"][place]),
    fill: place === 0 ? () => styled("wash") : undefined,
    width: 1.5,
    points: { show: false },
    paths: uPlot.paths.stepped?.({ align: 1 }),
    value: (_, value) => (value === null ? "–" : show(value, unit)),
  };
}
