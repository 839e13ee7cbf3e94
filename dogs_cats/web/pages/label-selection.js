// The frame, the selection and the large view: which photos an action is for.

import { byId } from "./common.js";
import { drawCards } from "./label-drawing.js";
import { state } from "./label-state.js";

export function frame(number, extend = false) {
  state.isPastEnd = false;
  if (!state.cards[number]) return;
  state.framed = number;
  if (extend) {
    const [low, high] = [Math.min(state.anchor, number), Math.max(state.anchor, number)];
    state.selected = new Set([...state.cards.keys()].slice(low, high + 1));
  } else {
    state.anchor = number;
  }
  drawCards(state);
  byId(`card-${number}`).scrollIntoView({ block: "nearest" });
}

// Scrolls to the framed photo if its middle is out of sight, and says whether it had to.
export function revealFramed() {
  if (byId("large").open) return false;
  const card = byId(`card-${state.framed}`);
  const [photo, grid, classes, dock] = [card, byId("grid"), byId("classes"), byId("dock")].map((node) => node.getBoundingClientRect());
  const areClassesAbove = classes.right > photo.left, middle = (photo.top + photo.bottom) / 2;
  if (middle > Math.max(grid.top, areClassesAbove ? classes.bottom : 0) && middle < dock.top) return false;
  card.scrollIntoView({ block: "nearest" });
  return Math.abs(card.getBoundingClientRect().top - photo.top) >= 1; // a very low window has no better place for it
}

export function select(numbers) {
  state.selected = new Set(numbers);
  drawCards(state);
}

export function toggle(number) {
  if (!state.selected.delete(number)) state.selected.add(number);
  frame(number);
}

export const columns = () => getComputedStyle(byId("grid")).gridTemplateColumns.split(" ").length;

export function openLarge() {
  if (byId("large").open) return byId("large").close();
  state.selected.clear(); // keys must act on the photo that is in sight
  byId("large").showModal();
  byId("large").focus(); // on a button, Enter would press it
  drawCards(state);
}
