// Takes the photos that are chosen, dropped or pasted, and draws the run and a card for each answer.

import { byId, count, element } from "./dom.js";
import { chosenClasses, percent, rulesText, taskText, wordsFor } from "./words.js";

const MOST_CLASSES_LISTED = 12;
const MOST_SHARES_SHOWN = 5;
let queue = Promise.resolve(); // one card at a time, so that a large drop fills neither the memory nor a server

// `remark` is what only this page has to add.
export function introduce(about, remark) {
  byId("introduction").textContent = taskText(about);
  const names = about.target === "number" ? [] : about.classes;
  const listed = names.slice(0, MOST_CLASSES_LISTED);
  if (names.length > listed.length) listed.push(`and ${count(names.length - listed.length)} more`);
  byId("classes").replaceChildren(...listed.map((name) => element("li", {}, name)));
  byId("rules").textContent = [remark, rulesText(about)].filter(Boolean).join(" ");
  byId("doubts").replaceChildren(element("h2", {}, "This model's answers are in doubt"), ...about.doubts.map((doubt) => element("p", {}, doubt)));
  byId("doubts").hidden = !about.doubts.length;
}

export function showStatus(text, isFailure = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("failure", isFailure);
}

function shares(about, answer) {
  const { probabilities } = answer, chosen = chosenClasses(about, answer);
  const ranked = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
  const shown = ranked.filter((n, rank) => rank < MOST_SHARES_SHOWN || chosen.includes(n));
  if (about.target === "grade") shown.sort((a, b) => a - b);
  return element("div", { className: "shares" }, ...shown.map((n) => element(
    "div",
    { className: chosen.includes(n) ? "share chosen" : "share" },
    element("bdi", {}, about.classes[n]),
    element("progress", { value: probabilities[n], ariaLabel: about.classes[n] }),
    element("span", {}, percent(probabilities[n])),
  )));
}

function described(about, answer) {
  const { kind, badge, heading, summary, reasons } = wordsFor(about, answer);
  const hasShares = answer.probabilities && kind !== "unfamiliar"; // a stranger's would look sure, and mean nothing
  const parts = [
    badge && element("span", { className: "badge" }, badge),
    element("h2", {}, heading),
    element("p", { className: "summary" }, summary),
    hasShares && shares(about, answer),
    ...reasons.map((reason) => element("p", { className: "reason" }, reason)),
  ];
  return { kind, parts };
}

// `work` resolves to { about, answer, pictures }. If its error has a function `retry`, the card offers that.
export function cardFor(files, work, isFollowed) {
  const card = element("article", { ariaBusy: "true" });
  const names = files.map((file) => file.name).join(", ");
  function show(parts, pictures = []) {
    const caption = element("p", { className: "files note", title: names }, files[1] ? `${count(files.length)} photos: ${names}` : names);
    card.replaceChildren(element("div", { className: "pictures" }, ...pictures), element("div", { className: "answer" }, caption, ...parts));
  }
  show([element("p", {}, "Working…")]);
  queue = queue.then(async () => {
    try {
      const { about, answer, pictures } = await work();
      const { kind, parts } = described(about, answer);
      show(parts, pictures);
      card.className = kind;
    } catch (error) {
      const again = error.retry && element("button", { onclick: () => error.retry(card) }, "Try again");
      show([element("p", { className: "failure", role: "alert" }, error.message ?? `The model failed (${error}).`), again]);
    }
    card.ariaBusy = "false";
    if (isFollowed) card.scrollIntoView({ block: "nearest" });
  });
  return card;
}

// Calls `take` with the files of each choice, drop or paste.
export function onPhotos(take) {
  const give = (files) => files.length && take([...files]); // a copy, since the list is emptied after its event
  byId("choose").onclick = () => byId("files").click();
  for (const input of document.querySelectorAll("input[type=file]")) {
    input.onchange = () => {
      give(input.files);
      input.value = "";
    };
  }
  addEventListener("paste", (event) => give(event.clipboardData.files));
  for (const kind of ["dragover", "dragleave", "drop"]) {
    addEventListener(kind, (event) => {
      event.preventDefault();
      byId("target").classList.toggle("over", kind === "dragover");
      if (kind === "drop") give(event.dataTransfer.files);
    });
  }
}
