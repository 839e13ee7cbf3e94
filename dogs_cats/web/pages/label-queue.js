// Requests go one at a time, in the order of the actions that caused them.

import { drawFailure, drawSaved } from "./label-drawing.js";
import { state } from "./label-state.js";

let queue = Promise.resolve(), lastSilence = null;

// `failure` starts the message if the job fails. An empty queue is announced as an `idle` event.
export function inTurn(job, failure, onFailure = () => {}) {
  const silenceBefore = lastSilence;
  state.queued += 1;
  document.querySelector("main").ariaBusy = true;
  queue = queue.then(() => {
    if (lastSilence !== silenceBefore) throw lastSilence; // or each job would wait as long in its turn
    return job();
  }).catch((error) => {
    if (!error.status) lastSilence = error;
    onFailure(error);
    fail(`${failure}. ${error.message}`);
    drawSaved(failure);
  }).finally(() => {
    state.queued -= 1;
    document.querySelector("main").ariaBusy = state.queued > 0;
    if (!state.queued) dispatchEvent(new Event("idle"));
  });
}

export function fail(reason) {
  state.failure = reason;
  drawFailure(state);
}

export function succeed(text) {
  fail("");
  drawSaved(text);
}
