// What a page says of a run and of each answer.
// `about` has the run's `rules` (see answer_pages.py), its `doubts`, and `marks_unfamiliar`.
// `answer` has `abstained`, and then `probabilities` and `classes`, or `label`, `low` and `high`.

const TASKS = {
  class: "The model picks one of these.",
  labels: "The model finds any of these that apply.",
  grade: "The model gives one of these grades.",
  number: "The model estimates a number.",
};
const METRICS_OF_DISTANCE = ["kappa", "rmse", "mae"];

// Never 0% or 100%, which no model can know.
export function percent(share) {
  if (share > 0.999) return ">99.9%";
  return share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

// For a figure that was set, such as a precision: 95%, or 99.95%.
const setPercent = (share) => `${+(100 * share).toFixed(2)}%`;
const isNeverSure = (about) => about.sure_from > 1;
const recallText = (about) => `The model is set to find ${setPercent(about.recall.share)} of “${about.classes[about.recall.class]}”`;

export const taskText = (about) => TASKS[about.target];

function sureRule(about) {
  if (!about.sure_from) return "";
  if (isNeverSure(about)) return "The precision that was asked for cannot be promised, so every answer is marked as unsure.";
  const promise = about.precision
    ? `At least ${setPercent(about.precision)} of the sure answers should be right, for photos like the training photos.`
    : "The percentages are the model's own estimates: it promises nothing about how many answers are right.";
  return `An answer counts as sure from ${percent(about.sure_from)}. Below that it is a guess, marked as unsure. ${promise}`;
}

export function rulesText(about) {
  return [
    sureRule(about),
    about.recall && `${recallText(about)}, at the cost of more false alarms.`,
    about.marks_unfamiliar ? "It says when a photo is unlike the training photos." : "It answers even for a photo of something else.",
  ].filter(Boolean).join(" ");
}

// The numbers of the classes in the answer, which need not be the likeliest.
export function chosenClasses(about, { classes }) {
  return about.target === "labels" ? [...classes.keys()].filter((n) => classes[n]) : [classes].flat();
}

// The probability that the answer is wholly right, as the run computes it.
function confidence(about, { probabilities }, chosen) {
  if (about.target !== "labels") return probabilities[chosen[0]];
  return probabilities.reduce((product, share, n) => product * (chosen.includes(n) ? share : 1 - share), 1);
}

function confidenceText(about, answer, chosen) {
  const [found, needed] = [confidence(about, answer, chosen), about.sure_from].map(percent);
  const sure = `${found} sure${about.target === "labels" ? " of all the labels together" : ""}`;
  if (answer.abstained !== "unsure") return `${sure}.`;
  if (isNeverSure(about)) return `${sure}, but no figure is enough for the precision that was asked for.`;
  return found === needed ? `${sure}, just under what counts as sure.` : `${sure}. It takes ${needed} to count as sure.`;
}

// Why the answer is not the one that the bars suggest: a sentence for each surprise.
function surprises(about, { probabilities }, chosen) {
  const { recall } = about, name = (n) => `“${about.classes[n]}”`;
  const isRecalled = (n) => recall?.class === n && probabilities[n] >= recall.from;
  const byRecall = () => `${recallText(about)}, so it gives that answer from ${percent(recall.from)}.`;
  if (about.target === "labels") {
    const surprising = [...probabilities.keys()].filter((n) => chosen.includes(n) !== probabilities[n] >= 0.5);
    return surprising.map((n) => {
      if (isRecalled(n)) return byRecall();
      const least = Math.min(about.thresholds[n], recall?.class === n ? recall.from : 1);
      return `${name(n)} is ${chosen.includes(n) ? "included" : "left out"}: it applies from ${percent(least)}, a threshold that the run has tuned.`;
    });
  }
  const [given] = chosen, likeliest = probabilities.indexOf(Math.max(...probabilities));
  if (probabilities[given] === probabilities[likeliest]) return [];
  const likelier = `${name(likeliest)} is likelier.`;
  if (isRecalled(given)) return [`${likelier} ${byRecall()}`];
  if (METRICS_OF_DISTANCE.includes(about.metric)) return [`${likelier} The answer weighs all the grades, since a near miss costs less than a far one.`];
  return [`${likelier} The run's thresholds favour ${name(given)}: they are tuned for ${about.metric.replaceAll("_", " ")}.`];
}

function ofClasses(about, answer) {
  const chosen = chosenClasses(about, answer);
  return {
    heading: chosen.map((n) => about.classes[n]).join(", ") || "No label applies",
    summary: confidenceText(about, answer, chosen),
    reasons: surprises(about, answer, chosen),
  };
}

function ofNumber(about, { label, low, high }) {
  const shown = (value) => Number(value).toLocaleString("en", { useGrouping: "min2", maximumFractionDigits: about.decimals });
  const summary = low === undefined ? "The run has no interval to say how far off this may be." : `90% interval: ${shown(low)} to ${shown(high)}`;
  return { heading: shown(label), summary, reasons: [] };
}

// `kind` sets the card's look, and `badge` says the same in words.
export function wordsFor(about, answer) {
  const words = about.target === "number" ? ofNumber(about, answer) : ofClasses(about, answer);
  if (answer.abstained === "unfamiliar") {
    const summary = `The model has not learned from anything like this, so do not rely on its guess: ${words.heading}.`;
    return { kind: "unfamiliar", badge: "Unfamiliar", heading: "Unlike the training photos", summary, reasons: [] };
  }
  if (about.doubts.length) words.reasons.push("These figures are in doubt: see the top of the page.");
  if (answer.abstained) return { ...words, kind: "unsure", badge: "Unsure" };
  if (about.doubts.length) return { ...words, kind: "doubted", badge: "In doubt" };
  return { ...words, kind: "answered", badge: about.sure_from ? "Sure" : "" };
}
