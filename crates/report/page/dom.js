// Builds elements. A string only ever becomes a text node, so the target's text cannot become markup.

/** @typedef {Node | string | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

/** @type {(className: string, ...children: Child[]) => HTMLElement} */
export const block = (className, ...children) => element("div", { className }, ...children);

/** @type {(text: string) => HTMLElement} */
export const faint = (text) => element("span", { className: "faint" }, text);

/** @type {(text: string, label: string, onclick: () => void) => HTMLElement} */
export const button = (text, label, onclick) => element("button", { title: label, ariaLabel: label, onclick }, text);

/** What a view leaves out. @type {(sentences: string[]) => Child} */
export const leftOut = (sentences) =>
  sentences.length > 0 ? element("p", { className: "left-out" }, sentences.join(" ")) : null;

/** @type {(hints: [string, string][]) => HTMLElement} */
export const keyHints = (hints) =>
  block("hints", ...hints.map(([keys, does]) => element("span", {}, element("kbd", {}, keys), does)));

/** A figure over a bar that is as long as its share. @type {(text: string, share: number) => HTMLElement} */
export function gauge(text, share) {
  const cell = block("figure gauge", text);
  cell.style.setProperty("--share", `${100 * share}%`);
  return cell;
}

/** Whether a key is the browser's. @type {(event: KeyboardEvent) => boolean} */
export const isShortcut = (event) => event.ctrlKey || event.metaKey || event.altKey;
