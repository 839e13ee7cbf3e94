// The actions that ask first: changing the classes, finding photos, and sorting them into folders.

import { byId, count } from "./common.js";
import { post, postWithoutTimeLimit } from "./label-api.js";
import { undoable } from "./label-decisions.js";
import { loadStatus, openView, refreshCards, refreshStatus } from "./label-pages.js";
import { fail, inTurn, succeed } from "./label-queue.js";
import { state, unsavedCards } from "./label-state.js";

// Calls `use` with what was typed: one text, or two if there is a `secondTitle`; and then the button's value.
export function ask(title, nameTitle, use, secondTitle = "") {
  const dialog = byId("question"), form = dialog.querySelector("form");
  form.reset();
  dialog.querySelector("h2").textContent = title;
  byId("name-title").textContent = nameTitle;
  byId("second-title").textContent = secondTitle;
  byId("second").hidden = !(byId("new-name").required = Boolean(secondTitle));
  byId("find-note").hidden = byId("describe").hidden = true;
  form.onsubmit = (event) => event.submitter.value && use(byId("name").value.trim(), byId("new-name").value.trim(), event.submitter.value);
  dialog.showModal();
}

export function withClass(typed, use) {
  const starting = state.classes.filter((name) => name?.toLowerCase().startsWith(typed.toLowerCase()));
  const whole = starting.filter((name) => name.length === typed.length);
  const found = state.classes.includes(typed) ? [typed] : whole.length ? whole : starting;
  if (found.length === 1) use(found[0]);
  else fail(found.length ? `“${typed}” could be ${found.slice(0, 5).join(" or ")}.` : `No class starts with “${typed}”.`);
}

export function askForClass(title, use, secondTitle) {
  ask(title, "The class, or the start of its name", (typed, second) => withClass(typed, (name) => use(name, second)), secondTitle);
}

export function find() {
  ask("Find photos", "Part of a file's name, or a description such as “a crushed can”", (text, _, button) => text && openView(button === "ok" ? "found" : button, text));
  const { download } = state.status.words;
  byId("find-note").textContent = `OK tries the files' names first.${download ? ` A description needs SigLIP 2, a download of ${download}.` : ""}`;
  byId("find-note").hidden = byId("describe").hidden = false;
}

async function changeClasses(action, name, to) {
  const reply = await post(`classes/${action}`, { name, to });
  await loadStatus();
  await refreshCards(state.cards);
  return reply;
}

export function addClass(typed) {
  undoable(async () => {
    const name = await changeClasses("add", typed);
    succeed(`Added ${name}`);
    return () => changeClasses("remove", name);
  });
}

export function renameClass(old, typed) {
  undoable(async () => {
    const name = await changeClasses("rename", old, typed);
    succeed(`Renamed ${old} to ${name}`);
    return () => changeClasses("rename", name, old);
  });
}

// Into no class, its photos are dropped.
export function mergeClass(old, into) {
  undoable(async () => {
    const changes = await changeClasses("merge", old, into);
    succeed(into ? `Merged ${old} into ${into}` : `Removed ${old}; photos dropped: ${count(changes.filter((change) => change.file).length)}`);
    return async () => {
      if (!state.classes.includes(old)) await changeClasses("add", old);
      await post("decisions", { changes });
      await refreshCards(state.cards);
    };
  });
}

// In its turn, so that the copies follow every decision that was made before.
export const askToSort = () => inTurn(() => loadStatus().then(openSorting), "Not sorted");

function openSorting() {
  if (unsavedCards().length) return fail("Not sorted.");
  const dialog = byId("sorting"), { sorted_folder: folder, labelled, waiting } = state.status;
  if (!dialog.isCopying) {
    byId("sorted-folder").textContent = folder;
    byId("sort-labelled").textContent = `Copy the ${count(labelled)} labelled`;
    byId("sort-labelled").onclick = () => sortInto(folder, false);
    byId("sort-all").onclick = () => sortInto(folder, true);
    byId("sort-all").hidden = byId("sort-note").hidden = !waiting.teach;
    byId("sort-choices").hidden = false;
    byId("sort-result").hidden = true;
  }
  dialog.showModal();
}

// Outside the queue, so that labelling can go on during a long copy.
async function sortInto(folder, withSuggestions) {
  const tell = (textContent, className = "") => Object.assign(byId("sort-result"), { textContent, className, hidden: false });
  byId("sorting").isCopying = byId("sort-choices").hidden = true;
  tell("Copying…");
  try {
    const { labelled = 0, suggested = 0, unsure = 0 } = await postWithoutTimeLimit("sort", { folder, with_suggestions: withSuggestions });
    const others = withSuggestions ? `, ${count(suggested)} by their suggestions, and ${count(unsure)} into “unsure”` : "";
    tell(`Copied ${count(labelled)} by their labels${others}.`);
  } catch (error) {
    tell(`Not sorted. ${error.message}`, "failure");
  }
  await refreshStatus();
  byId("sorting").isCopying = false;
  if (!byId("sorting").open) byId("sorting").showModal();
}
