// Light or dark, and the colours that a canvas cannot take from the style sheet itself.

const HUES = [8, 28, 44, 82, 148, 176, 200, 222, 262, 322];
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;
const themeChanges = new EventTarget();

/** @type {Map<string, string>} */
let colours = new Map();

/** @type {(isDark: boolean) => void} */
function setTheme(isDark) {
  root.dataset.theme = isDark ? "dark" : "light";
  colours = new Map();
  themeChanges.dispatchEvent(new Event("change"));
}

export const toggleTheme = () => setTheme(root.dataset.theme !== "dark");

/** @type {(listener: () => void) => void} */
export const onTheme = (listener) => themeChanges.addEventListener("change", listener);

/** A variable of the style sheet. @type {(name: string) => string} */
export const styled = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

/** A name has one colour in every view and every page. @type {(name: string) => string} */
export function colourOf(name) {
  let colour = colours.get(name);
  if (colour === undefined) {
    const hash = [...name].reduce((sum, letter) => Math.imul(sum ^ letter.charCodeAt(0), 16777619) >>> 0, 2166136261);
    const [hue, shade] = [HUES[(hash >>> 4) % HUES.length], 2 * ((hash >>> 16) % 4)];
    colour = root.dataset.theme === "dark" ? `hsl(${hue} 36% ${28 + shade}%)` : `hsl(${hue} 62% ${75 + shade}%)`;
    colours.set(name, colour);
  }
  return colour;
}

systemIsDark.addEventListener("change", () => setTheme(systemIsDark.matches));
setTheme(systemIsDark.matches);
