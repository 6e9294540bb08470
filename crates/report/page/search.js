// The one search field, which every view follows.

import { element } from "./dom.js";

export const searchField = element("input", {
  type: "search",
  placeholder: "Search  /",
  ariaLabel: "Search",
  spellcheck: false,
});

let wanted = "";
/** @type {Map<string, boolean>} */
let verdicts = new Map();

export const isSearching = () => wanted !== "";

/** @type {(text: string) => boolean} */
export function matches(text) {
  let verdict = verdicts.get(text);
  if (verdict === undefined) {
    verdict = text.toLowerCase().includes(wanted);
    verdicts.set(text, verdict);
  }
  return verdict;
}

/** @type {(listener: () => void) => void} */
export const onSearch = (listener) => searchField.addEventListener("input", listener);

/** @type {(text: string) => void} */
export function searchFor(text) {
  searchField.value = text;
  searchField.dispatchEvent(new Event("input"));
}

onSearch(() => {
  wanted = searchField.value.trim().toLowerCase();
  verdicts = new Map();
});
