// The figures that informer has written into the page. Times are nanoseconds.

/**
 * @typedef {"nanoseconds" | "bytes" | "count"} Unit
 * @typedef {"exact" | "at_least" | "at_most" | "either"} Bound
 * @typedef {{ name: string, title: string, unit: Unit, index: number, group: string | null }} Measure
 *
 * @typedef {object} Table
 * @property {string} noun
 * @property {[string, Unit][]} columns
 * @property {[number | string, string, (number | null)[], Bound[]?][]} rows A frame or a name, a remark, the figures and
 *   their bounds.
 *
 * @typedef {object} Track One thread. Each list has an item for each call that is drawn.
 * @property {number} run
 * @property {string} title
 * @property {number | null} start_ns
 * @property {number} end_ns
 * @property {number} calls
 * @property {number[]} gaps
 * @property {number[]} durations
 * @property {number[]} depths
 * @property {number[]} frames
 * @property {number[]} hidden_before
 * @property {number[]} hidden_after
 * @property {number} hidden_last
 * @property {Record<number, string | undefined>} remarks
 *
 * @typedef {{ track: number, time_ns: number, stream: string, text: string }} LogLine
 * @typedef {{ tracks: Record<number, Track>, log: LogLine[], left_out: string[] }} Calls
 *
 * @typedef {object} Bar One process.
 * @property {number} lane
 * @property {number} start_ns
 * @property {number} wall_ns
 * @property {number} self_ns
 * @property {number} cpu_ns
 * @property {number} peak_rss_bytes
 * @property {Bound[]} [bounds] Of the self, wall and CPU time, and of the peak.
 * @property {number} pid
 * @property {string} program
 * @property {string} command
 * @property {boolean} has_failed
 *
 * @typedef {{ step_ns: number, lines: [string, number[]][] }} Chart
 * @typedef {{ name: string, place: string, live: number[] }} Holder A function, and its live bytes at each time.
 * @typedef {{ times_ns: number[], functions: Holder[], resident: (number | null)[] }} Growth
 * @typedef {{ bars: [number, Bar][], cores: Chart, left_out: string[] }} Lanes
 *
 * @typedef {object} Page
 * @property {string} command
 * @property {string | null} host
 * @property {number} unix_time_ms
 * @property {string} version
 * @property {[string, string][]} facts
 * @property {string[]} caveats
 * @property {Measure[]} measures The one that is shown first is first.
 * @property {{ name: string, noun: string, with_callees: boolean } | null} events The measure that counts them.
 * @property {string[]} names By frame.
 * @property {string[]} places By frame.
 * @property {{ label: string | null, delay_ns: number }[]} runs
 * @property {{ parents: number[], frames: number[], own: number[][], bounds: Bound[][], left_out: string[] }} stacks
 * @property {Table} functions
 * @property {Table | null} ranks
 * @property {Calls | null} calls
 * @property {Lanes | null} processes
 * @property {Chart | null} memory
 * @property {Growth | null} growth
 */

/** @type {Page} */
export const page = JSON.parse(document.getElementById("figures")?.textContent ?? "");
