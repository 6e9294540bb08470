// The keys, the pointer and the buttons that steer a picture of boxes.

/** @import { Boxes } from "./boxes.js" */
import { block, button, faint, isShortcut, keyHints } from "./dom.js";
import { searchField } from "./search.js";

/** A shorter movement of the pointer, in pixels, is still a click. */
const SLACK = 4;

/** @type {(boxes: Boxes) => void} */
function steerByKeys(boxes) {
  const whole = () => boxes.setRange(0, boxes.scene.extent);
  const [closer, farther] = [() => boxes.zoom(1 / 1.6), () => boxes.zoom(1.6)];
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = {
    ArrowLeft: () => boxes.walk(-1, 0),
    ArrowRight: () => boxes.walk(1, 0),
    ArrowUp: () => boxes.walk(0, -1),
    ArrowDown: () => boxes.walk(0, 1),
    Enter: () => boxes.open(),
    Escape: whole,
    0: whole,
    w: closer,
    "+": closer,
    "=": closer,
    s: farther,
    "-": farther,
    a: () => boxes.pan((boxes.from - boxes.to) / 5),
    d: () => boxes.pan((boxes.to - boxes.from) / 5),
    n: () => boxes.find(1),
    p: () => boxes.find(-1),
  };
  boxes.element.onkeydown = (event) => {
    const action = actions[event.key] ?? actions[event.key.toLowerCase()];
    if (!action || isShortcut(event)) return;
    event.preventDefault();
    action();
  };
  searchField.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && boxes.element.offsetParent) boxes.find(1);
  });
}

/** @type {(boxes: Boxes, tooltip: HTMLElement) => void} */
function steerByPointer(boxes, tooltip) {
  const { canvas, element: scroller } = boxes;
  /** @type {{ x: number, y: number, isDrag: boolean } | null} */
  let held = null;
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    held = { x: event.clientX, y: event.clientY, isDrag: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const { clientX: x, clientY: y } = event;
    if (held && (held.isDrag || Math.hypot(x - held.x, y - held.y) > SLACK)) {
      boxes.pan((held.x - x) * boxes.pixel);
      scroller.scrollTop += held.y - y;
      held = { x, y, isDrag: true };
    }
    const spot = held ? null : boxes.spotAt(event.offsetX, event.offsetY);
    tooltip.hidden = !spot;
    if (!spot) return;
    const [title, particulars] = boxes.scene.describe(spot.row[spot.place]);
    tooltip.replaceChildren(block("name", title), faint(particulars));
    const top = y + 18 + tooltip.offsetHeight < innerHeight ? y + 18 : y - 8 - tooltip.offsetHeight;
    tooltip.style.translate = `${Math.max(0, Math.min(x + 12, innerWidth - tooltip.offsetWidth - 8))}px ${top}px`;
  };
  canvas.onpointerup = (event) => {
    const spot = held && !held.isDrag ? boxes.spotAt(event.offsetX, event.offsetY) : null;
    held = null;
    if (!spot) return;
    boxes.select(spot);
    if (!boxes.scene.isTimeline || boxes.box?.look === "heading") boxes.open();
  };
  canvas.onpointerleave = () => {
    [tooltip.hidden, held] = [true, null];
  };
  canvas.ondblclick = () => boxes.box?.look !== "heading" && boxes.open();
  canvas.onwheel = (event) => {
    event.preventDefault();
    tooltip.hidden = true;
    const { deltaX, deltaY } = event;
    if (event.shiftKey) scroller.scrollTop += deltaX + deltaY;
    else if (Math.abs(deltaX) > Math.abs(deltaY)) boxes.pan(deltaX * boxes.pixel);
    else boxes.zoom(Math.exp(deltaY / (event.ctrlKey ? 100 : 350)), boxes.timeAt(event.offsetX));
  };
}

/** The picture with all that belongs under it. @type {(boxes: Boxes) => HTMLElement} */
export function steered(boxes) {
  const tooltip = Object.assign(block("tooltip"), { hidden: true });
  steerByKeys(boxes);
  steerByPointer(boxes, tooltip);
  const buttons = block(
    "buttons",
    button("−", "Zoom out", () => boxes.zoom(2)),
    button("+", "Zoom in", () => boxes.zoom(1 / 2)),
    button("All", "Show all", () => boxes.setRange(0, boxes.scene.extent)),
  );
  return block("picture", boxes.element, block("status", boxes.details, buttons), tooltip);
}

export const pictureHints = () =>
  keyHints([
    ["wheel, W S", "zoom"],
    ["drag, A D", "move"],
    ["arrows", "select"],
    ["Enter", "zoom to it"],
    ["Esc", "show all"],
    ["N P", "next and previous match"],
  ]);
