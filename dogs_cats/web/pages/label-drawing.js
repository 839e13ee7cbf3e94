// From the labelling page's state to its elements.

import { byId, count, element, percent } from "./common.js";
import { photoAddress } from "./label-api.js";

export const CLASS_KEYS = "1234567890";
const FEWEST_PER_CLASS = 10;
const brief = new Intl.NumberFormat("en", { notation: "compact" });
const VIEWS = {
  teach: {
    title: "To label",
    empty: "No more photos wait for a label here. The command under “To train” uses what is saved.",
  },
  confident: {
    title: "Confident",
    about: "Photos that the model is sure of, one class at a time. Correct the odd ones out, then accept the rest.",
    empty: "The model is not sure of any further photo. More labels will teach it.",
  },
  check: {
    title: "Check",
    about: "Random photos, with no suggestions. Labelling all of them narrows the estimate of accuracy.",
    empty: "There are no more photos to check.",
  },
  suspects: {
    title: "Suspects",
    about: "Photos on which the model and the label disagree. Either may be wrong: keep (K) a label unless you know it to be wrong. Relabelling or dropping (D) a photo that is only hard makes the score too good.",
    empty: "There are no more suspects.",
  },
  duplicates: {
    title: "Duplicates",
    about: "Photos in one set are copies of each other. Keep (K), relabel or drop (D) each, so that those left share one label.",
    empty: "No more duplicates wait for a decision.",
  },
  set_aside: {
    title: "Set aside",
    about: "Skipped, dropped and unreadable photos. Give one a label, or take its decision back.",
    empty: "No more photos are skipped, dropped or unreadable.",
  },
  found: { about: "The photos whose files have this in their names.", empty: "No more files have this in their names." },
  described: { about: "The photos that fit the description best come first, even if none fits well.", empty: "There are no more photos to show." },
  like: { about: "The first photo, and those that look most like it.", empty: "There are no more photos to show." },
  class: { about: "The photos of this class.", empty: "This class has no more photos." },
};
const REASONS = {
  hard: "The model learns most from these. Choose a class for the framed photo, or take its suggestion.",
  cover: "These photos cover the collection. Choose a class for the framed photo.",
  random: "These are picked at random, as the model has not seen enough photos. Choose a class for the framed photo.",
};

// These have a tab only while they are open.
export const SEARCHES = ["class", "found", "described", "like"];

export function viewsShown(state) {
  const isShown = (view) => (SEARCHES.includes(view) ? view === state.view : view !== "duplicates" || state.status.has_run);
  return Object.keys(VIEWS).filter(isShown);
}

// Such a search has no photos until a model has done its work.
export const awaitsModel = ({ view, pages, cards }) => ["described", "like"].includes(view) && pages.length === 1 && !cards.length;

function whyNoPhotos(state) {
  const { view, status } = state;
  if (view === "suspects" && !status.can_doubt) return "The model needs more time or more labels before it can disagree with any.";
  if (view === "duplicates" && status.why_no_duplicates) return status.why_no_duplicates;
  if (!awaitsModel(state)) return VIEWS[view].empty;
  if (view === "like") return status.computing ? "The model has not seen this photo yet. Those like it will appear here." : "The model could not see this photo, so it cannot find others like it.";
  return status.words.busy ? `${status.words.busy} The photos will appear here. You can label meanwhile.` : "Photos cannot be found by a description: see the warning. To try again, press F.";
}

function searchTitle({ view, className }) {
  return { like: `Like ${className}`, described: `“${className}”` }[view] ?? className;
}

function coloured(node, name, state) {
  const number = state.classes.indexOf(name);
  if (number >= 0) node.style.setProperty("--colour", `hsl(${(265 + 137.5 * number) % 360} 65% 34%)`);
  return node;
}

// Leaves the elements alone while `content` is the same, so that a selected text stays.
function fill(id, content, make) {
  const node = byId(id), text = JSON.stringify(content);
  if (node.drawnFrom !== text) node.replaceChildren(...make());
  node.drawnFrom = text;
}

// Makes `parent` hold the like of `wanted`, by changing its elements in place. A new element would lose a click or the focus.
function update(parent, wanted) {
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((fresh, number) => {
    const node = parent.childNodes[number];
    if (!node) return parent.append(fresh);
    if (node.isEqualNode(fresh)) return;
    if (node.nodeName !== fresh.nodeName || !node.attributes) return node.replaceWith(fresh);
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    // The page's security policy refuses a style that is set as an attribute.
    for (const { name, value } of fresh.attributes) if (name !== "style") node.setAttribute(name, value);
    node.style.cssText = fresh.style.cssText;
    update(node, [...fresh.childNodes]);
  });
}

const everyOne = (selector) => document.querySelectorAll(selector);

export function drawStatus(state) {
  const { status } = state;
  fill("source", status.source, () => [element("bdi", { title: status.source }, status.source)]);
  fill("command", status.command, () => [status.command]);
  byId("totals").textContent = `${count(status.labelled)} of ${count(status.photos)} photos labelled`;
  Object.assign(byId("done"), { max: status.photos, value: status.labelled });
  byId("computing").hidden = !status.computing;
  if (status.computing) {
    const [bar, words] = byId("computing").children, { backbone, done } = status.computing;
    Object.assign(bar, { max: status.photos, value: done });
    words.textContent = done ? `${backbone} has seen ${count(done)} of ${count(status.photos)}.` : `Starting ${backbone}…`;
  }
  Object.assign(byId("words"), { textContent: status.words.busy, hidden: !status.words.busy });
  const problems = [...status.problems];
  if (status.unreadable) problems.push(`Unreadable files: ${count(status.unreadable)}. See “Set aside”.`);
  byId("run-note").hidden = !status.corrections_missed;
  byId("run-note").textContent = `The run lacks ${count(status.corrections_missed)} of the corrections shown here. To use them, run the command under “To train”.`;
  fill("problems", problems, () => problems.map((text) => element("p", { className: "warning note" }, text)));
  drawClasses(state);
  drawAccuracy(status);
  byId("advice").textContent = whenToStop(status);
  drawViews(state);
  const left = status.waiting[state.view];
  byId("empty").textContent = left ? `Still in this view: ${count(left)}. Press N to see them.` : whyNoPhotos(state);
}

function drawClasses(state) {
  const counts = new Map(state.status.classes.map((each) => [each.name, each.count]));
  const row = (name, number) => {
    if (!name) return element("div", { className: "gap" }); // so that the other buttons stay where they are
    const key = CLASS_KEYS[number] && element("kbd", {}, CLASS_KEYS[number]);
    const give = element("button", { className: "give", title: name }, key, " ", name);
    const browse = element("button", { className: "browse", title: `Browse ${name}` }, brief.format(counts.get(name)));
    give.dataset.give = browse.dataset.browse = name;
    return element("div", {}, coloured(give, name, state), browse);
  };
  const none = () => element("p", { className: "warning" }, "There are no classes yet. Add one to start.");
  for (const list of everyOne(".classes")) {
    list.classList.toggle("many", state.classes.length > CLASS_KEYS.length);
    update(list, counts.size ? state.classes.flatMap(row) : [none()]);
  }
  fill("class-names", [...counts.keys()], () => [...counts.keys()].map((value) => element("option", { value })));
}

function whenToStop({ estimate, classes, waiting }) {
  const scarce = classes.find((each) => each.count < FEWEST_PER_CLASS);
  if (!waiting.teach) return "No photo waits for a label. Look at any suspects, then train.";
  if (scarce) return `Go on: ${scarce.name} has under ${FEWEST_PER_CLASS} photos.`;
  return estimate ? `Stop and train if ${percent(estimate.low)} right is enough for you. If not, go on.` : "Go on until the accuracy is known.";
}

function drawAccuracy({ estimate, backbone }) {
  fill("accuracy", estimate, () =>
    estimate
      ? [element("b", {}, percent(estimate.accuracy)), ` likely ${percent(estimate.low)} to ${percent(estimate.high)}`]
      : ["Not known yet"]);
  byId("accuracy-note").textContent = estimate
    ? `Measured on ${count(estimate.count)} random photos, with ${backbone}. The next counts once the first photo under “Check” is labelled or skipped.`
    : "It takes ten random photos, with none passed over. Some come with each page, and “Check” has more.";
}

function drawViews(state) {
  const { waiting } = state.status;
  const button = (view) => {
    const isUnknown = view === "duplicates" && state.status.why_no_duplicates;
    const number = view in waiting && element("small", {}, isUnknown ? "?" : brief.format(waiting[view]));
    const made = element("button", { className: "clipped" }, VIEWS[view].title ?? searchTitle(state), number);
    made.dataset.view = view;
    made.setAttribute("aria-current", view === state.view);
    return made;
  };
  update(byId("views"), viewsShown(state).map(button));
}

export function drawPage(state) {
  const { cards, view } = state, grid = byId("grid");
  grid.replaceChildren(...cards.map((card, number) => {
    const broken = () => element("p", { className: "broken" }, `Cannot be shown${card.unreadable ? `: ${card.unreadable}` : ""}`);
    const image = element("img", { src: photoAddress(card.file), alt: "", draggable: false, onerror: () => image.replaceWith(broken()) });
    const file = element("span", { className: "file clipped" }, element("bdi", {}, card.file));
    const tick = element("span", { className: "tick", title: "Select" });
    return element("div", { id: `card-${number}`, className: "card", role: "option", title: card.file }, image, file, tick, element("div", { className: "state" }));
  }));
  grid.classList.toggle("long", cards.length > 12);
  grid.hidden = !cards.length;
  byId("empty").hidden = cards.length > 0;
  byId("about").textContent = cards.length ? VIEWS[view].about ?? REASONS[cards[0].reason] ?? VIEWS.check.about : "";
  const { words, photos } = state.status;
  if (view === "described" && cards.length && words.seen < photos) {
    byId("about").append(` Only ${count(words.seen)} of ${count(photos)} have been searched: press this search's tab to include more.`);
  }
  for (const button of everyOne("[data-key=a]")) button.hidden = !["teach", "confident"].includes(view);
  for (const button of everyOne("[data-key=k]")) button.hidden = ["teach", "confident", "check"].includes(view);
  byId("back").disabled = state.pages.indexOf(cards) < 1;
  drawCards(state);
}

// Keys act only on what these two give. A random check hides a label that is only the model's.
export const labelShown = (card) => (card.reason === "check" && card.decision?.[1] === "accepted" ? null : card.label);

export function suggestionShown({ suggestion, label, decision }, { view, classes }) {
  const isOpen = view === "suspects" ? !["reviewed", "dropped"].includes(decision?.[1]) : !label && !decision;
  return isOpen && suggestion && suggestion.label !== label && classes.includes(suggestion.label) ? suggestion : null;
}

function stateOf(card, state) {
  const kind = card.decision?.[1], suggestion = suggestionShown(card, state), parts = [];
  const label = card.label ? labelShown(card) : kind && `(${kind})`;
  if (card.unsaved) parts.push(element("span", { className: "unsaved" }, `Not saved: ${card.unsaved.decision?.find(Boolean) ?? "taken back"}`));
  if (label) {
    const tick = card.label && kind && kind !== "renamed" && kind !== "skipped" ? "✓ " : "";
    parts.push(coloured(element("span", { className: "label" }, tick + label), card.label, state));
  }
  if (suggestion) {
    const className = `guess ${suggestion.confident ? "confident" : ""}`;
    const howSure = suggestion.probability === null ? "(a guess)" : percent(suggestion.probability);
    parts.push(element("span", { className }, `${suggestion.label}? ${howSure}`));
  }
  if (card.reason === "check" && !label && state.view !== "check") parts.push(element("span", { className: "guess" }, "random check"));
  if (card.copies) parts.push(element("span", { className: "copies" }, `set ${card.copies}`));
  return parts;
}

export function drawCards(state) {
  state.cards.forEach((card, number) => {
    const node = byId(`card-${number}`);
    node.classList.toggle("framed", number === state.framed);
    node.classList.toggle("aside", Boolean(card.decision && !card.label));
    node.classList.toggle("saving", Boolean(card.saving));
    node.classList.toggle("failed", Boolean(card.unsaved));
    node.setAttribute("aria-selected", state.selected.has(number));
    update(node.lastChild, stateOf(card, state));
  });
  byId("grid").setAttribute("aria-activedescendant", `card-${state.framed}`);
  const card = state.cards[state.framed], large = byId("large");
  if (!card) large.close();
  if (large.open) {
    const image = large.querySelector("img"), address = photoAddress(card.file, true);
    // A new element, or the last photo would stay in sight until this one has loaded.
    if (image.getAttribute("src") !== address) image.replaceWith(element("img", { src: address, alt: card.file }));
    large.querySelector(".caption").replaceChildren(element("span", { className: "clipped" }, card.file), element("div", { className: "state" }, ...stateOf(card, state)));
  }
}

// The banner lasts while any decision on the page is not saved.
export function drawFailure({ failure, cards }) {
  const unsaved = cards.filter((card) => card.unsaved).length;
  const text = failure || (unsaved ? `Decisions that are not saved: ${count(unsaved)}.` : "");
  for (const banner of everyOne(".unsaved-banner")) {
    banner.hidden = !text;
    banner.querySelector("span").textContent = text;
    for (const button of banner.querySelectorAll("button")) button.hidden = !unsaved;
  }
}

export const drawOffline = (text) => Object.assign(byId("offline"), { textContent: text, hidden: !text });

export function drawSaved(text) {
  for (const node of everyOne(".saved")) node.textContent = text;
}
