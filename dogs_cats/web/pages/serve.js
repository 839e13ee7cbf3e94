// The page on which a person tries a run: each photo is sent alone, and gets a card.
// For a run that answers per group, the photos of one drop are sent together, and share a card.

import { cardFor, introduce, onPhotos, showStatus } from "./answers/cards.js";
import { byId, element, fetchJson } from "./common.js";

const UNREADABLE = "This is a folder, or a file that cannot be read. Open the folder, and drop the photos themselves.";
const AS_ONE_SUBJECT = "The photos that you drop together get one answer, as one subject.";
// No answer at all, a slow upload and a busy server may pass. Any other failure would only repeat.
const PASSING_STATUSES = [undefined, 408, 503];

// Asked anew for each photo, since the server may have started again with another run.
async function showAbout() {
  try {
    const about = await fetchJson("about");
    document.title = byId("title").textContent = `Try the model “${about.run}”`;
    introduce(about, about.answer_per === "group" ? AS_ONE_SUBJECT : "");
    showStatus("");
    return about;
  } catch (error) {
    showStatus(error.message, true);
    throw error;
  }
}

function picturesOf(answer) {
  const figure = (src, caption) => element("figure", {}, element("img", { src, alt: caption }), element("figcaption", {}, caption));
  const hasMaps = answer.abstained !== "unfamiliar";
  return (answer.photos ?? [answer]).map(({ pictures: { seen, map, map_of: mapOf } }) =>
    element("div", { className: "pair" }, figure(seen, "The photo"), hasMaps && map && figure(map, `Evidence for ${mapOf}`)));
}

async function formOf(files, mostBytes) {
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (size > mostBytes) throw new Error(`${files[1] ? "Together, the files are" : "The file is"} over the limit of ${mostBytes / 2 ** 20} MiB.`);
  const form = new FormData();
  for (const file of files) {
    await file.arrayBuffer().catch(() => Promise.reject(new Error(UNREADABLE)));
    form.append("file", file);
  }
  return form;
}

async function answerFor(files) {
  async function retry(card) {
    card.querySelector("button").disabled = true;
    card.replaceWith(...await cardsFor(files));
  }
  function offerRetry(error) {
    throw PASSING_STATUSES.includes(error.status) ? Object.assign(error, { retry }) : error;
  }
  const about = await showAbout().catch(offerRetry);
  if (files[1] && about.answer_per !== "group") offerRetry(new Error("The server has started again, and these photos need an answer each."));
  const body = await formOf(files, about.max_body_bytes);
  const [answer] = (await fetchJson("predict?maps=true", { method: "POST", body }).catch(offerRetry)).predictions;
  return { about, answer, pictures: picturesOf(answer) };
}

// While the server does not answer, the files stay together, since they may be one subject.
async function cardsFor(files) {
  const areApart = files[1] && (await showAbout().catch(() => null))?.answer_per === "image";
  const subjects = areApart ? files.map((file) => [file]) : [files];
  return subjects.map((own, n) => cardFor(own, () => answerFor(own), n === 0));
}

const refresh = () => showAbout().catch(() => {}); // the status line shows a failure
onPhotos(async (files) => byId("results").prepend(...await cardsFor(files)));
addEventListener("focus", refresh);
refresh();
