// The page on which a person tries a run: each photo is sent alone, and gets a card.
// For a run that answers per group, the photos of one drop are sent together, and share a card.

import { byId, count, element, fetchJson } from "./common.js";

const MOST_CLASSES_SHOWN = 8;
const WHY = {
  unsure: "The model abstains: it is not sure enough.",
  unfamiliar: "The model abstains: this is unlike the photos that it trained on.",
};
const UNREADABLE = "This is a folder, or a file that cannot be read. Open the folder, and drop the photos themselves.";
let queue = Promise.resolve(); // one at a time, so that a large drop does not fill the server's queue

function shares(answer) {
  const ranked = answer.class_names.map((name, n) => [name, answer.probabilities[n]]).sort((a, b) => b[1] - a[1]);
  const shown = ranked.filter(([name], n) => n < MOST_CLASSES_SHOWN || answer.labels.includes(name));
  return element("div", { className: "shares" }, ...shown.flatMap(([name, value]) => [
    element("span", {}, name),
    element("progress", { value, ariaLabel: name }),
    element("span", { className: "number" }, `${(100 * value).toFixed(1)}%`),
  ]));
}

function figure(src, caption) {
  return element("figure", {}, element("img", { src, alt: caption }), element("figcaption", { className: "note" }, caption));
}

function described(answer) {
  const isNumber = !answer.probabilities, written = (value) => value.toLocaleString("en", { useGrouping: "min2", maximumFractionDigits: 20 });
  const labels = isNumber ? written(answer.label) : answer.labels.join(", ") || "no label";
  return [
    element("h2", {}, answer.abstained ? `No answer (its guess: ${labels})` : labels),
    answer.abstained ? element("p", { className: "warning" }, WHY[answer.abstained]) : "",
    ...(answer.photos ?? [answer]).map(({ pictures: { seen, map, map_of: mapOf } }) =>
      element("div", { className: "pair" }, figure(seen, "The photo"), map && figure(map, `Evidence for ${mapOf}`))),
    isNumber ? element("p", {}, `90% interval: ${written(answer.low)} to ${written(answer.high)}`) : shares(answer),
    answer.doubts ? element("p", { className: "note" }, "These figures are in doubt: see the top of the page.") : "",
  ];
}

function introduction({ run, classes, multi_label: several, target, abstains, precision, answer_per: unit }) {
  const promise = precision ? `and aims to get ${+(100 * precision).toFixed(2)}% of the rest right` : "but its held-out photos cannot promise how many of the rest are right";
  const more = classes.length > 12 ? ` and ${count(classes.length - 12)} more` : "";
  const ofNumbers = target === "number";
  return [
    `${run} gives ${unit === "group" ? "the photos that you drop together, as one subject," : "a photo"} ${ofNumbers ? "a number" : `${several ? "any" : "one"} of: ${classes.slice(0, 12).join(", ")}${more}`}.`,
    abstains ? `It abstains when a photo is unfamiliar${ofNumbers ? "" : ` or it is unsure, ${promise}`}.` : "It never abstains.",
  ].join(" ");
}

// Asked anew for each photo, since the server may have started again with another run.
async function showAbout() {
  const about = await fetchJson("about").catch((error) => void (byId("about").textContent = error.message));
  if (!about) return undefined;
  byId("about").textContent = introduction(about);
  byId("doubts").replaceChildren(...about.doubts.map((doubt) => element("p", { className: "warning" }, `Doubt: ${doubt}`)));
  return about;
}

async function answerFor(files) {
  const most = (await showAbout())?.max_body_bytes;
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (size > most) throw new Error(`${files[1] ? "Together, the files are" : "The file is"} over the limit of ${most / 2 ** 20} MiB.`);
  const body = new FormData();
  for (const file of files) {
    await file.arrayBuffer().catch(() => Promise.reject(new Error(UNREADABLE)));
    body.append("file", file);
  }
  return (await fetchJson("predict?maps=true", { method: "POST", body })).predictions[0];
}

function fill(card, files, isFollowed) {
  function show(...parts) {
    card.replaceChildren(element("p", { className: "note" }, files.map((file) => file.name).join(", ")), ...parts);
    if (isFollowed) card.scrollIntoView({ block: "nearest" });
  }
  const again = element("button", { onclick: () => fill(card, files, true) }, "Try again");
  show(element("p", {}, "Working…"));
  queue = queue
    .then(async () => show(...described(await answerFor(files))))
    .catch((error) => show(element("p", { className: "failure", role: "alert" }, error.message), again));
}

async function classify(dropped) {
  const files = [...dropped]; // the list is emptied after its event
  const isOneSubject = files.length > 1 && (await showAbout())?.answer_per === "group";
  const subjects = isOneSubject ? [files] : files.map((file) => [file]);
  const cards = subjects.map(() => element("article"));
  byId("results").prepend(...cards);
  cards.forEach((card, n) => fill(card, subjects[n], n === 0));
}

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = (event) => {
  classify(event.target.files);
  event.target.value = "";
};
addEventListener("paste", (event) => classify(event.clipboardData.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    byId("target").classList.toggle("over", kind === "dragover");
    if (kind === "drop") classify(event.dataTransfer.files);
  });
}
addEventListener("focus", showAbout);
showAbout();
