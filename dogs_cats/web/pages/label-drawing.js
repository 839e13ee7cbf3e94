// From the labelling page's state to its elements.

import { byId, count, element, percent } from "./common.js";
import { photoAddress } from "./label-api.js";

export const CLASS_KEYS = "1234567890";
const FEWEST_PER_CLASS = 10;
const VIEWS = {
  teach: {
    title: "To label",
    empty: "No more photos wait for a label here. The command under “To train” uses what is saved.",
  },
  confident: {
    title: "Confident",
    about: "Photos that the model is sure of, one class at a time. Correct the odd ones out, then accept the rest with A.",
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
    about: "Skipped, dropped and unreadable photos. Give one a label, or take its decision back with Delete.",
    empty: "No more photos are skipped, dropped or unreadable.",
  },
  found: { about: "The photos whose files have this in their names.", empty: "No more files have this in their names." },
  described: { about: "The photos that fit the description best come first, even if none fits well.", empty: "There are no more photos to show." },
  like: { about: "The first photo, and those that look most like it.", empty: "There are no more photos to show." },
  class: { about: "The photos of this class.", empty: "This class has no more photos." },
};
const REASONS = {
  hard: "The model learns most from these. Press a class's key for the framed photo, or Enter for its suggestion.",
  cover: "These photos cover the collection. Press a class's key for the framed photo.",
  random: "These are picked at random, as the model has not seen enough photos. Press a class's key for the framed photo.",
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

// Leaves the elements alone while `content` is the same, so that the keyboard's focus stays.
function fill(id, content, make) {
  const node = byId(id), text = JSON.stringify(content);
  if (node.drawnFrom !== text) node.replaceChildren(...make());
  node.drawnFrom = text;
}

export function drawStatus(state) {
  const { status } = state;
  fill("source", status.source, () => [element("bdi", { title: status.source }, status.source)]);
  fill("command", status.command, () => [status.command]);
  byId("totals").textContent = `${count(status.labelled)} of ${count(status.photos)} photos labelled`;
  byId("computing").hidden = !status.computing;
  if (status.computing) {
    const [bar, words] = byId("computing").children, { backbone, done } = status.computing;
    Object.assign(bar, { max: status.photos, value: done });
    words.textContent = done ? `${backbone} has seen ${count(done)} of ${count(status.photos)}.` : `Starting ${backbone}…`;
  }
  Object.assign(byId("words"), { textContent: status.words.busy, hidden: !status.words.busy });
  const problems = [...status.problems];
  if (status.unreadable) problems.push(`Unreadable files: ${count(status.unreadable)}. See “Set aside”.`);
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
    const key = CLASS_KEYS[number] && element("kbd", {}, CLASS_KEYS[number]);
    const give = element("button", { className: "give", title: name }, key, " ", name);
    const browse = element("button", { className: "browse", title: "Browse these" }, count(counts.get(name) ?? 0));
    give.dataset.give = browse.dataset.browse = name;
    return element("div", {}, coloured(give, name, state), browse);
  };
  const none = element("p", { className: "warning" }, "There are no classes yet. Press C to add one.");
  fill("classes", [state.classes, [...counts]], () => (counts.size ? state.classes.flatMap((name, n) => (name ? row(name, n) : [])) : [none]));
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
    const number = view in waiting && element("small", {}, count(waiting[view]));
    const made = element("button", { className: "clipped" }, VIEWS[view].title ?? searchTitle(state), number);
    made.dataset.view = view;
    made.setAttribute("aria-current", view === state.view);
    return made;
  };
  fill("views", [waiting, state.view, state.className], () => viewsShown(state).map(button));
}

export function drawPage(state) {
  const { cards, view } = state, grid = byId("grid");
  grid.replaceChildren(...cards.map((card, number) => {
    const broken = () => element("p", { className: "broken" }, `Cannot be shown${card.unreadable ? `: ${card.unreadable}` : ""}`);
    const image = element("img", { src: photoAddress(card.file), alt: "", draggable: false, onerror: () => image.replaceWith(broken()) });
    const file = element("span", { className: "file clipped" }, card.file);
    return element("div", { id: `card-${number}`, className: "card", role: "option", title: card.file }, image, file, element("div"));
  }));
  grid.classList.toggle("long", cards.length > 12);
  grid.hidden = !cards.length;
  byId("empty").hidden = cards.length > 0;
  byId("about").textContent = cards.length ? VIEWS[view].about ?? REASONS[cards[0].reason] ?? VIEWS.check.about : "";
  const { words, photos } = state.status;
  if (view === "described" && cards.length && words.seen < photos) {
    byId("about").append(` Only ${count(words.seen)} of ${count(photos)} have been searched: press this search's tab to include more.`);
  }
  byId("accept").hidden = !["teach", "confident"].includes(view);
  byId("keep").hidden = ["teach", "confident", "check"].includes(view);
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
  if (card.failed) parts.push(element("span", { className: "unsaved" }, "Not saved"));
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
  return element("div", { className: "state" }, ...parts);
}

export function drawCards(state) {
  state.cards.forEach((card, number) => {
    const node = byId(`card-${number}`);
    node.classList.toggle("framed", number === state.framed);
    node.classList.toggle("aside", Boolean(card.decision && !card.label));
    node.classList.toggle("saving", Boolean(card.saving));
    node.classList.toggle("failed", Boolean(card.failed));
    node.setAttribute("aria-selected", state.selected.has(number));
    node.lastChild.replaceWith(stateOf(card, state));
  });
  byId("grid").setAttribute("aria-activedescendant", `card-${state.framed}`);
  const card = state.cards[state.framed], large = byId("large");
  if (!card) large.close();
  if (large.open) {
    const image = large.querySelector("img"), address = photoAddress(card.file, true);
    // A new element, or the last photo would stay in sight until this one has loaded.
    if (image.getAttribute("src") !== address) image.replaceWith(element("img", { src: address, alt: card.file }));
    large.querySelector(".caption").replaceChildren(card.file, stateOf(card, state));
  }
}

export function drawFailure(text) {
  for (const node of [byId("failure"), byId("large").querySelector(".failure")]) {
    Object.assign(node, { textContent: text, hidden: !text });
  }
}
