// What the pages of `serve` and `label` both use.

export { byId, count, element } from "./answers/dom.js";

// Never 100% for a share that is less than all.
export const percent = (share) => `${share < 1 ? Math.min(99, Math.round(100 * share)) : 100}%`;

// The reply's JSON. Any failure is thrown as an Error whose message is fit to show.
export async function fetchJson(url, options = {}) {
  let reply, content;
  try {
    reply = await fetch(url, { signal: AbortSignal.timeout(120_000), ...options });
    content = await reply.json();
  } catch {
    throw new Error("The server does not answer. If it has stopped, start it again.");
  }
  if (!reply.ok) throw Object.assign(new Error(content.error), { status: reply.status });
  return content;
}
