// Each photo gets a card with the answer of the model, which runs in this browser.

import { cardFor, introduce, onPhotos, showStatus } from "./cards.js";
import { byId, element } from "./dom.js";
import { loadModel } from "./model.js";
import { cleanPhoto } from "./photo.js";

const THUMBNAIL_SIDE = 640;
const ABSTENTIONS = ["", "unsure", "unfamiliar"]; // by the value of the output `abstained`
const NOT_POOLED = "The model was made to judge several photos of a subject together, so its answer for one photo is less reliable than it looks.";
const about = JSON.parse(byId("about").textContent);

async function thumbnail(photo, name) {
  const scale = Math.min(1, THUMBNAIL_SIDE / Math.max(photo.width, photo.height));
  const [width, height] = [photo.width, photo.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: name });
  const bitmap = await createImageBitmap(photo);
  Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas;
}

async function answerFor(file) {
  const predict = await model;
  const photo = await cleanPhoto(file, about.cleaning, about.pixel_range);
  const picture = await thumbnail(photo, file.name);
  await new Promise((resume) => setTimeout(resume, 20)); // the page cannot draw while the model runs
  const outputs = await predict(photo);
  if (!(outputs.probabilities ?? outputs.label).every(Number.isFinite)) throw new Error("The model gave no valid answer in this browser.");
  return { about, answer: { ...outputs, abstained: ABSTENTIONS[outputs.abstained[0]] }, pictures: [picture] };
}

function classify(files) {
  byId("results").prepend(...files.map((file, n) => cardFor([file], () => answerFor(file), n === 0)));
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

introduce(about, about.pooling ? NOT_POOLED : "");
showStatus(`Loading the model (${about.megabytes} MB)…`);
const model = loadModel(about);
model.then(() => showStatus("The model is ready."), (error) => showStatus(error.message ?? `The model did not load (${error}).`, true));

onPhotos(classify);
byId("use-camera").onclick = openCamera;
byId("viewfinder").onplaying = () => (byId("shoot").disabled = false);
byId("shoot").onclick = shoot;
byId("close-camera").onclick = () => byId("camera").close();
byId("camera").onclose = () => byId("viewfinder").srcObject.getTracks().forEach((track) => track.stop());
