// Which photos are on the screen, and keeping them in step with the server.

import { byId } from "./common.js";
import { getStatus, post } from "./label-api.js";
import { SEARCHES, awaitsModel, drawCards, drawFailure, drawOffline, drawPage, drawSaved, drawStatus, viewsShown } from "./label-drawing.js";
import { fail, inTurn } from "./label-queue.js";
import { changeUnasked, state, unsavedCards } from "./label-state.js";

const MILLISECONDS_TO_NOTICE = 1000;
const pagesShown = new Set(); // Undo can bring back any of them
let statusRequests = 0, isOffline = false;

// The server's ids say which class was renamed and which is gone. A suggestion goes with its class.
function followClasses(before, classes) {
  const nameById = new Map(classes.map(({ id, name }) => [id, name]));
  const newNames = new Map(before.map(({ id, name }) => [name, nameById.get(id)]));
  state.classes = state.classes.map(() => null);
  for (const { place, name } of classes) state.classes[place] = name;
  if (state.view === "class") state.className = newNames.get(state.className) ?? state.className;
  for (const card of [...pagesShown].flat()) {
    const old = card.suggestion?.label, label = newNames.get(old);
    if (newNames.has(old) && label !== old) changeUnasked(card, { suggestion: label ? { ...card.suggestion, label } : null }, 0);
  }
}

function setStatus(status) {
  const before = state.status;
  state.status = status;
  followClasses(before?.classes ?? [], status.classes);
  drawStatus(state);
  drawCards(state);
  if (before && before.edition !== status.edition) refreshPage();
  const hasFailed = state.view === "described" && status.words.failed; // only the user tries again
  if (awaitsModel(state) && state.searchedAt !== status.progress && !hasFailed && !state.isTurning) openView(state.view, state.className);
}

export const loadStatus = async () => setStatus(await getStatus());

// Names give suggestions before any label, so these fill in on the open page. One that is shown never changes.
async function addSuggestions() {
  const cards = state.cards.filter((card) => !card.suggestion && !card.label && !card.decision && card.reason !== "check");
  if (!cards.length || !state.status.words.suggest) return;
  const found = await post("suggestions", { files: cards.map((card) => card.file) });
  cards.forEach((card, number) => {
    if (found[number] && !card.suggestion) changeUnasked(card, { suggestion: found[number] }, 0);
  });
  drawCards(state);
}

export async function refreshStatus() {
  const turn = ++statusRequests;
  try {
    const status = await getStatus();
    if (turn !== statusRequests || state.queued) return; // it may be out of date already
    setStatus(status);
    if (isOffline) {
      fail("");
      refreshPage(); // a save that got no answer may have been made all the same
    }
    isOffline = false;
    drawOffline("");
    await addSuggestions();
  } catch (error) {
    isOffline = true;
    drawOffline(error.message);
  }
}

// With no time to notice, for changes that the user has just made or been told of.
export async function refreshCards(cards, millisecondsToNotice = 0) {
  const found = await post("standing", { files: cards.map((card) => card.file) });
  const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);
  cards.forEach((card, number) => {
    const { decision, label, unreadable } = found[number];
    card.unreadable = unreadable;
    if (!isSame([decision, label], [card.decision, card.label])) changeUnasked(card, { decision, label }, millisecondsToNotice);
    if (card.unsaved && isSame(card.unsaved.decision, decision)) card.unsaved = null;
  });
  drawCards(state);
  drawFailure(state);
}

export const refreshPage = () => inTurn(() => refreshCards(state.cards, MILLISECONDS_TO_NOTICE), "Could not refresh");

export function show({ view, className, pages, cards }, framed = 0) {
  Object.assign(state, { view, className, pages, cards, framed, anchor: framed, isPastEnd: false, selected: new Set() });
  pagesShown.add(cards);
  drawPage(state);
  drawStatus(state);
  if (!document.querySelector("dialog[open]")) byId("grid").focus({ preventScroll: true });
  byId(`card-${framed}`)?.scrollIntoView({ block: "nearest" });
}

// Actions are ignored meanwhile, since they would act on photos that are about to leave the screen.
function turnPage(job) {
  const failureBefore = state.failure, stop = () => (state.isTurning = false);
  state.isTurning = true;
  inTurn(async () => {
    const hasJustFailed = state.failure && state.failure !== failureBefore;
    if (unsavedCards().length) drawSaved("Save or discard first");
    else if (!hasJustFailed) await job();
    stop();
  }, "Could not turn the page", stop);
}

// A mistyped file name, such as IMG_0412 or cat.jpg, must not start a download.
const isDescription = (text) => /\p{L}/u.test(text) && !/\.\w{3,4}$/.test(text) && (/\s/.test(text) || !/[\d_./]/.test(text));

async function fetchPage(view, className, pages, isSecondTry = false) {
  await loadStatus(); // it has the classes that the cards name, and says how many photos a search covers
  state.searchedAt = state.status.progress;
  const cards = await post("page", { view, name: className, passed: pages.flat().map((card) => card.file) });
  // After the last page, start again, with any photos that were passed without a decision.
  if (!cards.length && pages.length && view === "teach") return fetchPage(view, className, []);
  if (!cards.length && !pages.length && view === "found" && isDescription(className)) return fetchPage("described", className, []);
  // The model may have seen more photos between the two requests, so that the count is too low.
  const mayBeBehind = view === "described" && cards.length && !isSecondTry && state.status.words.seen < state.status.photos;
  if (mayBeBehind) return fetchPage(view, className, pages, true);
  if (!cards.length && view === "described") await loadStatus(); // it says what the search waits for
  fail("");
  show({ view, className, pages: [...pages, cards], cards });
}

export const openView = (view, className = "") => turnPage(() => fetchPage(view, className, []));

export function findAlike() {
  if (!state.cards.length) return;
  byId("large").close();
  openView("like", state.cards[state.framed].file);
}

export function stepPage(step) {
  turnPage(async () => {
    const cards = state.pages[state.pages.indexOf(state.cards) + step];
    if (cards) {
      await refreshCards(cards);
      show({ ...state, cards });
    } else if (step > 0) {
      await fetchPage(state.view, state.className, state.cards.length ? state.pages : []);
    }
  });
}

export function stepView(step) {
  const views = viewsShown(state).filter((view) => !SEARCHES.includes(view));
  openView(views.at((views.indexOf(state.view) + step) % views.length));
}
