// Decisions on photos, and Undo. Each carries the cards as they were seen when the action began.

import { byId, count } from "./common.js";
import { post } from "./label-api.js";
import { drawCards, drawSaved, labelShown, suggestionShown } from "./label-drawing.js";
import { refreshCards, show } from "./label-pages.js";
import { fail, inTurn, succeed } from "./label-queue.js";
import { frame, revealFramed } from "./label-selection.js";
import { asSeen, state, unsavedCards } from "./label-state.js";

// Each has `undo`. An action that failed has one too, for as long as it `isShown` as failed.
const undoSteps = [];

// `job` saves something, and returns the function that undoes it, if anything changed.
export function undoable(job, onFailure = failureStep) {
  inTurn(async () => {
    const undo = await job();
    if (undo) undoSteps.push({ undo });
  }, "Not saved", (error) => undoSteps.push(onFailure(error)));
}

const failureStep = (error) => ({ isShown: () => state.failure.endsWith(error.message), undo: () => {} });

export function undo() {
  inTurn(async () => {
    while (undoSteps.at(-1)?.isShown?.() === false) undoSteps.pop();
    const step = undoSteps.pop();
    if (!step) return succeed("Nothing to undo");
    try {
      await step.undo();
    } catch (error) {
      if (![400, 409].includes(error.status)) undoSteps.push(step); // it may work the next time
      throw error;
    }
    succeed(step.isShown ? "Discarded what was not saved" : "Undone");
  }, "Not undone");
}

// The server refuses them all if any photo's decision is no longer `before`.
async function save(changes) {
  const cards = changes.map(({ card }) => card);
  try {
    const saved = await post("decisions", { changes: changes.map(({ card, before, after }) => ({ file: card.file, before, after })) });
    cards.forEach((card, number) => Object.assign(card, saved[number], { lastSaved: saved[number], unsaved: null, earlier: null }));
  } catch (error) {
    if (error.status === 409) {
      await refreshCards(cards);
      for (const card of cards) card.earlier = null; // the message tells of the change
    }
    throw error;
  }
  drawCards(state);
}

// Gives a function that makes the changes once it is their turn. By then, only the user's own earlier actions count as seen too.
function plan(cards, decisionFor) {
  const screen = { view: state.view, classes: [...state.classes] };
  const seen = cards.map(asSeen).map((card) => ({ ...card, suggestion: suggestionShown(card, screen) }));
  return () => cards.flatMap((card, number) => {
    const known = { ...seen[number], unsaved: card.unsaved };
    if (card.lastSaved !== known.lastSaved) Object.assign(known, card.lastSaved);
    known.suggestion = suggestionShown(known, screen);
    const after = decisionFor(known, screen.view);
    return after === undefined ? [] : [{ card, before: known.decision, after }];
  });
}

function markUnsaved(changes) {
  const marks = new Map(changes.map(({ card, after }) => [card, (card.unsaved = { decision: after })]));
  const marked = () => [...marks.keys()].filter((card) => card.unsaved === marks.get(card));
  drawCards(state);
  return { isShown: () => marked().length > 0, undo: () => discard(marked()) };
}

function discard(cards) {
  for (const card of cards) card.unsaved = null;
  drawCards(state);
}

// `decisionFor` gives a card's [label, kind]; null to take its decision back; or undefined to leave it.
function decideOn(cards, decisionFor) {
  const place = { ...state }, planned = plan(cards, decisionFor);
  const setSaving = (isSaving) => {
    for (const card of cards) card.saving = isSaving;
    drawCards(state);
  };
  setSaving(true);
  drawSaved("Saving…");
  undoable(async () => {
    const changes = planned();
    if (changes.length) await save(changes);
    setSaving(false);
    if (!changes.length) return succeed("Nothing changed");
    succeed(`Saved ${changes.length > 1 ? `${count(changes.length)} photos` : changes[0].card.file}`);
    const reversed = changes.map(({ card, before }) => ({ card, before: card.decision, after: before }));
    return async () => {
      show(place, place.cards.indexOf(changes[0].card));
      await save(reversed);
      await refreshCards(place.cards);
    };
  }, () => {
    setSaving(false);
    return markUnsaved(planned());
  });
}

// For the selected photos, or else the framed one. The frame moves on.
function decide(decisionFor, numbers = state.selected.size ? [...state.selected] : null) {
  if (!state.cards.length) return;
  if (!numbers && state.isPastEnd) return inTurn(() => drawSaved("End of the page"), "Not saved");
  if (!numbers && revealFramed()) return inTurn(() => drawSaved("Ignored: the framed photo was out of sight"), "Not saved");
  const isLast = !numbers && state.framed === state.cards.length - 1;
  numbers ??= [state.framed];
  state.selected = new Set();
  frame(Math.min(Math.max(...numbers) + 1, state.cards.length - 1));
  state.isPastEnd = isLast;
  decideOn(numbers.map((number) => state.cards[number]), decisionFor);
}

// A second look at a photo is a review, which settles any doubt. A slip mended while first labelling is not.
function kindOfLabel(card, view) {
  if (["teach", "confident", "check"].includes(view)) return "labelled";
  const wasDecided = card.label || card.decision?.[1] === "dropped";
  return wasDecided || ["suspects", "duplicates"].includes(view) ? "reviewed" : "labelled";
}

export const give = (label) => decide((card, view) => [label, kindOfLabel(card, view)]);

export const takeSuggestion = () => decide((card, view) => (card.suggestion ? [card.suggestion.label, kindOfLabel(card, view)] : undefined));

export const keep = () => decide((card) => (labelShown(card) ? [card.label, "reviewed"] : undefined));

export const skip = () => decide((card) => (labelShown(card) ? undefined : ["", "skipped"]));

export const drop = () => decide(() => ["", "dropped"]);

export const takeBack = () => decide((card) => (card.decision && card.decision[1] !== "renamed" ? null : undefined));

// Those in sight: the large photo, the selection, or else the page. A correction that failed is not overruled.
export function accept() {
  const isOpen = ({ suggestion, label, unsaved }) => suggestion?.confident && !label && (!unsaved || unsaved.decision?.[1] === "accepted");
  const page = state.selected.size || byId("large").open ? undefined : [...state.cards.keys()];
  decide((card) => (isOpen(card) ? [card.suggestion.label, "accepted"] : undefined), page);
}

export const saveAgain = () => decideOn(unsavedCards(), (card) => card.unsaved?.decision);

export function discardUnsaved() {
  discard(unsavedCards());
  fail("");
  drawSaved("Discarded what was not saved");
}
