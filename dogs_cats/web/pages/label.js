// What the labelling page does for each key. A button names the key that it stands for.

import { byId } from "./common.js";
import { accept, discardUnsaved, drop, give, keep, saveAgain, skip, takeBack, takeSuggestion, undo } from "./label-decisions.js";
import { addClass, ask, askForClass, askToSort, find, mergeClass, renameClass, withClass } from "./label-dialogs.js";
import { CLASS_KEYS, drawSaved } from "./label-drawing.js";
import { findAlike, openView, refreshPage, refreshStatus, stepPage, stepView } from "./label-pages.js";
import { columns, frame, openLarge, select, toggle } from "./label-selection.js";
import { state, unsavedCards } from "./label-state.js";

const POLL_MILLISECONDS = 1500;
const DOUBLE_TAP = { milliseconds: 400, pixels: 24 };
let pressed = { at: 0, data: {} }; // when the pointer last went down, and what its button stood for then
let keyClicked = null, lastClick = null;

function selectCommand() {
  getSelection().selectAllChildren(byId("command"));
  byId("command").scrollIntoView({ block: "nearest" });
}

const ACTIONS = {
  arrowleft: (shift) => frame(state.framed - 1, shift),
  arrowright: (shift) => frame(state.framed + 1, shift),
  arrowup: (shift) => frame(state.framed - columns(), shift),
  arrowdown: (shift) => frame(state.framed + columns(), shift),
  " ": () => byId("large").open || toggle(state.framed),
  "ctrl+a": () => byId("large").open || select(state.cards.keys()),
  escape: () => (byId("large").open ? byId("large").close() : select([])),
  enter: takeSuggestion,
  a: accept,
  k: keep,
  s: skip,
  d: drop,
  delete: takeBack,
  backspace: takeBack,
  u: undo,
  "ctrl+z": undo,
  l: openLarge,
  n: () => stepPage(1),
  p: () => stepPage(-1),
  v: (shift) => stepView(shift ? -1 : 1),
  c: () => ask("Add a class", "Its name", addClass),
  r: () => askForClass("Rename a class", renameClass, "New name"),
  m: () => askForClass("Merge a class into another", (old, typed) => withClass(typed, (into) => mergeClass(old, into)), "Into the class"),
  x: () => askForClass("Remove a class, and drop its photos", mergeClass),
  f: find,
  i: findAlike,
  b: () => askForClass("Browse a class", (name) => openView("class", name)),
  "/": () => askForClass("Label with a class", give),
  o: askToSort,
  t: selectCommand,
  "?": () => byId("keys").showModal(),
};
[...CLASS_KEYS].forEach((key, number) => (ACTIONS[key] = () => state.classes[number] && give(state.classes[number])));

// For buttons that have no key.
const COMMANDS = {
  saveAgain,
  discardUnsaved,
  selectAll: () => select(state.selected.size === state.cards.length ? [] : state.cards.keys()),
};

function begin(time, action) {
  if (state.isTurning) return drawSaved("Ignored: the page was turning");
  state.actionBeganAt = time;
  action();
}

function onKey(event) {
  const key = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase();
  const pressesButton = event.target.matches("button") && [" ", "enter"].includes(key);
  if (!ACTIONS[key] || event.altKey || pressesButton || document.querySelector("dialog[open]:not(#large)")) return;
  event.preventDefault();
  // A key that is held down may move the frame, but must not label a whole row.
  if (!event.repeat || key.startsWith("arrow")) begin(event.timeStamp, () => ACTIONS[key](event.shiftKey && !byId("large").open));
}

function onCardClick(event, number) {
  if (event.target.matches(".tick")) return toggle(number);
  if (event.ctrlKey || event.metaKey) {
    if (!state.selected.size && number !== state.framed) state.selected.add(state.framed);
    return toggle(number);
  }
  if (!event.shiftKey) state.selected.clear();
  frame(number, event.shiftKey);
  if (event.detail === 2) openLarge();
}

// Each click counts, as each key does. Only a double click on a page's button counts once, or it would pass a page unseen.
function onButtonClick(event, data) {
  if (event.detail) byId(byId("large").open ? "large" : "grid").focus({ preventScroll: true }); // Enter and Space act on photos again
  const isRepeat = event.detail > 1 && data.key === keyClicked;
  keyClicked = data.key;
  if (isRepeat && ["n", "p"].includes(data.key)) return;
  if (data.key) ACTIONS[data.key](false);
  if (data.command) COMMANDS[data.command]();
  if (data.give) give(data.give);
  if (data.browse) openView("class", data.browse);
  if (data.view) openView(data.view, state.className);
}

const pressOf = (event) => ({ at: event.timeStamp, data: { ...event.target.closest("button")?.dataset } });

function onClick(event) {
  const { at, data } = event.detail ? pressed : pressOf(event), card = event.target.closest(".card");
  if (card) begin(at, () => onCardClick(event, [...card.parentNode.children].indexOf(card)));
  else if (event.target.closest("button") && Object.keys(data).length) begin(at, () => onButtonClick(event, data));
  else if (event.target.matches("#large, #large img")) byId("large").close();
}

// If a double click's first half opens or closes a dialog, its second lands on something that the user has not seen.
function ignoreStrayClick(event) {
  if (!event.detail) return;
  const click = { dialog: event.target.closest("dialog"), at: event.timeStamp, x: event.clientX, y: event.clientY }, last = lastClick ?? click;
  // A touch screen may not count taps in `detail`.
  const isDoubleTap = click.at - last.at < DOUBLE_TAP.milliseconds && Math.hypot(click.x - last.x, click.y - last.y) < DOUBLE_TAP.pixels;
  const isStray = click.dialog !== last.dialog && (event.detail > 1 || isDoubleTap);
  if (isStray) {
    event.preventDefault();
    event.stopPropagation();
    (click.dialog?.querySelector("input") ?? click.dialog ?? byId("grid")).focus({ preventScroll: true }); // or Enter would press what was hit
  } else {
    lastClick = click;
  }
}

const pause = () => new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));

await refreshStatus();
while (!state.status) await pause().then(refreshStatus);
addEventListener("keydown", onKey);
addEventListener("pointerdown", (event) => (pressed = pressOf(event)));
addEventListener("idle", refreshStatus);
addEventListener("click", ignoreStrayClick, { capture: true });
addEventListener("click", onClick);
addEventListener("beforeunload", (event) => (state.queued || unsavedCards().length) && event.preventDefault());
addEventListener("focus", refreshPage);
const { has_run: hasRun, waiting, classes, labelled } = state.status;
if (hasRun) openView(waiting.suspects || !waiting.duplicates ? "suspects" : "duplicates");
else if (waiting.teach || !labelled) openView("teach");
else openView("class", classes[0].name);
for (;;) await pause().then(refreshStatus);
