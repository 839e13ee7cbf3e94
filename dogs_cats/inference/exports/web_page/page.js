// Each photo gets a card with the model's answer. Text enters the page only as text nodes, never as HTML.

import { loadModel } from "./model.js";
import { cleanPhoto } from "./photo.js";

const MOST_CLASSES_LISTED = 12;
const MOST_SHARES_SHOWN = 5;
const THUMBNAIL_SIDE = 640;
const INTRODUCTIONS = {
  class: "The model picks one of these.",
  labels: "The model finds any of these that apply.",
  grade: "The model gives one of these grades.",
  number: "The model estimates a number from the photo.",
};
// By the value of the output `abstained`.
const ABSTENTIONS = {
  1: { heading: "Unsure", why: (guess) => `The model is not sure enough to answer. Its best guess: ${guess}.` },
  2: { heading: "None of these", why: () => "This photo is unlike those that the model learned from." },
};

const byId = (id) => document.getElementById(id);
const about = JSON.parse(byId("about").textContent);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// Never 0% or 100%, which no model can know.
function percent(share) {
  if (share > 0.999) return ">99.9%";
  return share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

function shares(probabilities, chosen) {
  const ranked = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
  const shown = ranked.filter((n, rank) => rank < MOST_SHARES_SHOWN || chosen.includes(n));
  if (about.target === "grade") shown.sort((a, b) => a - b);
  return element("div", { className: "shares" }, ...shown.map((n) => element(
    "div",
    { className: chosen.includes(n) ? "share chosen" : "share" },
    element("bdi", {}, about.class_names[n]),
    element("progress", { value: probabilities[n], ariaLabel: about.class_names[n] }),
    element("span", {}, percent(probabilities[n])),
  )));
}

// The answer is the model's `classes`, which thresholds may set apart from the likeliest class.
function classAnswer({ classes, probabilities, abstained }) {
  const chosen = about.target === "labels" ? [...classes.keys()].filter((n) => classes[n]) : classes;
  const text = chosen.map((n) => about.class_names[n]).join(", ") || "No label applies";
  return { text, details: shares(probabilities, abstained[0] ? [] : chosen) };
}

function numberAnswer({ label, low, high }) {
  const shown = ([value]) => value.toLocaleString("en", { useGrouping: "min2", maximumFractionDigits: about.decimals });
  return { text: shown(label), details: low && element("p", {}, `90% interval: ${shown(low)} to ${shown(high)}`) };
}

function described(outputs) {
  if (!(outputs.probabilities ?? outputs.label).every(Number.isFinite)) throw new Error("The model gave no valid answer in this browser.");
  const { text, details } = about.target === "number" ? numberAnswer(outputs) : classAnswer(outputs);
  const abstention = ABSTENTIONS[outputs.abstained[0]];
  const isUnfamiliar = abstention === ABSTENTIONS[2]; // its figures would look sure, and mean nothing
  return [
    element("h2", {}, abstention?.heading ?? text),
    abstention && element("p", {}, abstention.why(text)),
    !isUnfamiliar && details,
    !isUnfamiliar && about.doubts.length && element("p", { className: "note" }, "These figures are in doubt: see the top of the page."),
  ];
}

async function thumbnail(photo, name) {
  const scale = Math.min(1, THUMBNAIL_SIDE / Math.max(photo.width, photo.height));
  const [width, height] = [photo.width, photo.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: name });
  const bitmap = await createImageBitmap(photo);
  Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas;
}

let queue = Promise.resolve(); // one photo at a time, so that a large drop does not fill the memory

function cardFor(file, isFollowed) {
  const body = element("div", { className: "answer" });
  const card = element("article", { ariaBusy: "true" }, body);
  const show = (...parts) => body.replaceChildren(element("p", { className: "note" }, file.name), ...parts.filter(Boolean));
  show(element("p", {}, "Working…"));
  queue = queue.then(async () => {
    try {
      const predict = await model;
      const photo = await cleanPhoto(file, about.cleaning, about.pixel_range);
      card.prepend(await thumbnail(photo, file.name));
      await new Promise((resume) => setTimeout(resume, 20)); // the page cannot draw while the model runs
      const outputs = await predict(photo);
      show(...described(outputs));
      card.classList.toggle("abstained", outputs.abstained[0] > 0);
    } catch (error) {
      show(element("p", { className: "failure", role: "alert" }, error.message ?? `The model failed (${error}).`));
    }
    card.ariaBusy = "false";
    if (isFollowed) card.scrollIntoView({ block: "nearest" });
  });
  return card;
}

function classify(files) {
  byId("results").prepend(...[...files].map((file, n) => cardFor(file, n === 0)));
}

function showStatus(text, isFailure = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("failure", isFailure);
}

function introduce() {
  const limit = about.marks_unfamiliar ? "" : " It answers even for a photo of something else.";
  const alone = about.pooling ? " It was made to judge several photos of a subject together, so its answer for one photo is less reliable than it looks." : "";
  byId("introduction").textContent = INTRODUCTIONS[about.target] + limit + alone;
  const names = about.target === "number" ? [] : about.class_names;
  const listed = names.slice(0, MOST_CLASSES_LISTED);
  if (names.length > listed.length) listed.push(`and ${(names.length - listed.length).toLocaleString("en")} more`);
  byId("classes").append(...listed.map((name) => element("li", {}, name)));
  byId("doubts").append(...about.doubts.map((doubt) => element("p", {}, doubt)));
  byId("doubts").hidden = !about.doubts.length;
}

async function openCamera() {
  // A phone's own camera app takes better photos, and only https pages get a live view.
  if (matchMedia("(pointer: coarse)").matches || !navigator.mediaDevices) return byId("capture").click();
  try {
    const video = { facingMode: "environment", width: { ideal: 1280 } };
    byId("viewfinder").srcObject = await navigator.mediaDevices.getUserMedia({ video });
    byId("shoot").disabled = true; // until there is a frame
    byId("camera").showModal();
  } catch (error) {
    showStatus(`The camera did not open (${error.message}). Allow it for this page, or choose a photo.`, true);
  }
}

function shoot() {
  const video = byId("viewfinder");
  const frame = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  frame.getContext("2d").drawImage(video, 0, 0);
  frame.toBlob((png) => classify([new File([png], "From the camera")]));
  byId("camera").close();
}

introduce();
showStatus(`Loading the model (${about.megabytes} MB)…`);
const model = loadModel(about);
model.then(() => showStatus("The model is ready."), (error) => showStatus(error.message ?? `The model did not load (${error}).`, true));

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = byId("capture").onchange = ({ target }) => {
  classify(target.files);
  target.value = "";
};
byId("use-camera").onclick = openCamera;
byId("viewfinder").onplaying = () => (byId("shoot").disabled = false);
byId("shoot").onclick = shoot;
byId("close-camera").onclick = () => byId("camera").close();
byId("camera").onclose = () => byId("viewfinder").srcObject.getTracks().forEach((track) => track.stop());
addEventListener("paste", (event) => classify(event.clipboardData.files));
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    byId("target").classList.toggle("over", kind === "dragover");
    if (kind === "drop") classify(event.dataTransfer.files);
  });
}
