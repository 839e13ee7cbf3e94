// What the labelling page knows. A card shows only what the server has said is saved.

export const state = {
  status: null,
  classes: [], // names by their place, which gives the digit; null where one has gone from this tab
  view: "teach",
  className: "", // for the view of one class; or the text to find; or the file that others are like
  pages: [], // those of this view so far; `cards` is one of them
  cards: [],
  searchedAt: 0, // how far the models had come when the page was fetched
  framed: 0,
  isPastEnd: false, // the page's last photo is decided on, and the frame had nowhere to go
  anchor: 0, // where a selection with Shift starts
  selected: new Set(),
  isTurning: false,
  queued: 0, // requests that have not ended
  failure: "", // why the latest request failed
  actionBeganAt: 0, // when the key or the pointer went down
};

// Their `unsaved` has the decision that failed. It stays until it is saved, replaced or discarded.
export const unsavedCards = () => state.cards.filter((card) => card.unsaved);

// For a change that the user did not make. Until it can have been noticed, actions go by the card as it was.
export function changeUnasked(card, changes, millisecondsToNotice) {
  const before = { ...card };
  Object.assign(card, changes, { earlier: before, noticedAt: performance.now() + millisecondsToNotice });
}

// A copy of the card as the user saw it when the current action began.
export function asSeen(card) {
  return card.earlier && state.actionBeganAt < card.noticedAt ? asSeen(card.earlier) : { ...card };
}
