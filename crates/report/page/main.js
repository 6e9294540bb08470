// The heading, the tabs, and the keys that work everywhere. A view is built when it is first shown.

/** @import { Table } from "./data.js" */
import { page } from "./data.js";
import { block, button, element, faint, isShortcut, keyHints, leftOut } from "./dom.js";
import { flameView } from "./flame.js";
import { growthView } from "./growth.js";
import { commandTable, memoryView, processView } from "./overviews.js";
import { searchField, searchFor } from "./search.js";
import { tableOf } from "./table.js";
import { toggleTheme } from "./theme.js";
import { timelineView } from "./timeline.js";
import { treeView } from "./tree.js";

/** @typedef {[string, () => HTMLElement]} Tab */

const declared = [...page.measures].sort((one, other) => one.index - other.index);
/** A flame graph for each group of measures. @type {Tab[]} */
const flameTabs = [...new Set(declared.map(({ group }) => group))].map((group) => {
  const measures = page.measures.filter((measure) => measure.group === group).map(({ name }) => name);
  return [group ?? "Flame graph", () => flameView(measures)];
});

/** @type {(name: string) => void} */
function findInFlames(name) {
  showTab(tabs.indexOf(flameTabs[0]));
  searchFor(name);
  focusView();
}

/** @type {(title: string, table: () => Table, notes?: string[]) => Tab} */
function tableTab(title, table, notes = []) {
  const make = () => {
    const isOfFrames = table() === page.functions;
    const hints = keyHints([
      ["↑ ↓", "move"],
      ["a heading", "sorts"],
    ]);
    if (isOfFrames) hints.append(...keyHints([["Enter", "find it in the flame graph"]]).children);
    return block("view", leftOut(notes), tableOf(table(), isOfFrames ? findInFlames : undefined), hints);
  };
  return [title, make];
}

function tabsOfPage() {
  const { calls, growth, memory, processes, ranks } = page;
  const isOfPrograms = page.functions.noun === "program";
  /** @type {Tab | null} */
  const lanes = processes && ["Processes", () => processView(processes)];
  /** @type {(Tab | null)[]} */
  const all = [
    calls && ["Timeline", () => timelineView(calls)],
    memory && ["Memory", () => (growth ? growthView(growth, findInFlames) : memoryView(memory, findInFlames))],
    isOfPrograms ? lanes : null,
    ...flameTabs,
    [isOfPrograms ? "Tree" : "Call tree", treeView],
    tableTab(isOfPrograms ? "Programs" : "Functions", () => page.functions),
    isOfPrograms ? null : lanes,
    processes && tableTab("Commands", () => commandTable(processes), processes.left_out),
    ranks && tableTab(ranks.noun === "rank" ? "Ranks" : "Recordings", () => ranks),
  ];
  return all.filter((tab) => tab !== null);
}

const tabs = tabsOfPage();
const anchors = tabs.map(([title]) => `#${title.toLowerCase().replace(" ", "-")}`);
const panels = tabs.map(([title]) => element("section", { role: "tabpanel", ariaLabel: title, hidden: true }));
const handles = tabs.map(([title], place) =>
  element("button", { role: "tab", title: `Key ${place + 1}`, onclick: () => showTab(place) }, title),
);
let currentTab = 0;

/** @param {number} chosen */
function showTab(chosen) {
  currentTab = chosen;
  for (const [place, panel] of panels.entries()) {
    panel.hidden = place !== chosen;
    Object.assign(handles[place], { ariaSelected: `${place === chosen}`, tabIndex: place === chosen ? 0 : -1 });
  }
  if (!panels[chosen].firstChild) panels[chosen].append(tabs[chosen][1]());
  if (chosen > 0 || location.hash) location.replace(anchors[chosen]);
}

function focusView() {
  /** @type {HTMLElement | null} */
  const view = panels[currentTab].querySelector("[tabindex='0']");
  view?.focus({ preventScroll: true });
}

function heading() {
  const origin = [page.host, new Date(page.unix_time_ms).toLocaleString(), `informer ${page.version}`].filter(Boolean);
  const facts = page.facts.map(([title, figure]) => block("fact", element("dt", {}, title), element("dd", {}, figure)));
  const title = block("title", element("h1", { title: page.command }, page.command), faint(origin.join(" · ")));
  return element("header", {}, title, element("dl", {}, ...facts));
}

function navigation() {
  const list = element("div", { role: "tablist", ariaLabel: "Views" }, ...handles);
  list.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || isShortcut(event)) return;
    showTab((currentTab + step + tabs.length) % tabs.length);
    handles[currentTab].focus();
  };
  return element("nav", {}, list, searchField, button("◐", "Light or dark (T)", toggleTheme));
}

/** @type {(event: KeyboardEvent) => void} */
function onGlobalKey(event) {
  if (isShortcut(event)) return;
  if (event.target === searchField) {
    if (event.key === "Escape") searchFor("");
    if (event.key === "Escape" || event.key === "Enter") focusView();
  } else if (event.key === "/") {
    event.preventDefault();
    searchField.focus();
    searchField.select();
  } else if (event.key.toLowerCase() === "t") {
    toggleTheme();
  } else if (tabs[Number(event.key) - 1]) {
    showTab(Number(event.key) - 1);
    focusView();
  }
}

const caveats = element("ul", { className: "caveats" }, ...page.caveats.map((text) => element("li", {}, text)));
document.body.append(heading(), caveats, navigation(), element("main", {}, ...panels));
document.addEventListener("keydown", onGlobalKey);
addEventListener("hashchange", () => anchors.includes(location.hash) && showTab(anchors.indexOf(location.hash)));
showTab(Math.max(0, anchors.indexOf(location.hash)));
focusView();
