// The server's routes. Each request carries the token of the address.

import { fetchJson } from "./common.js";

const PATIENCE_MILLISECONDS = 15_000;
const token = new URLSearchParams(location.search).get("token");

function address(route, query = {}) {
  return `api/${route}?${new URLSearchParams({ ...query, token })}`;
}

export const photoAddress = (file, large = false) => address("photo", { file, large });

async function inTime(route, options = {}) {
  const waiting = new AbortController(), timer = setTimeout(() => waiting.abort(), PATIENCE_MILLISECONDS);
  try {
    return await fetchJson(address(route), { ...options, signal: waiting.signal });
  } finally {
    clearTimeout(timer);
  }
}

const sending = (content) => ({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) });

export const getStatus = () => inTime("status");

export const post = (route, content) => inTime(route, sending(content));

export const postWithoutTimeLimit = (route, content) => fetchJson(address(route), { ...sending(content), signal: null });
