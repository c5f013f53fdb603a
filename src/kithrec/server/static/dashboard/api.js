// HTTP requests to the server. The token is held in memory only.

const TIMEOUT_SECONDS = 30;
let authorization = "";

export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if there was no response.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} token */
export function setToken(token) {
  // A header value is a byte string, and the server compares UTF-8 bytes.
  authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
}

/**
 * Send a request to `/v1/{path}` and return the JSON reply. Every failure is a `RequestError`.
 * @template Reply
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<Reply>}
 */
export async function requestJson(path, body, method = body ? "POST" : "GET") {
  const signal = AbortSignal.timeout(1000 * TIMEOUT_SECONDS);
  const response = await fetch(`v1/${path}`, {
    method,
    signal,
    headers: { "content-type": "application/json", ...(authorization && { authorization }) },
    body: JSON.stringify(body),
  }).catch(() => {
    const message = signal.aborted
      ? `The server did not respond within ${TIMEOUT_SECONDS} seconds.`
      : "The server cannot be reached.";
    throw new RequestError(message, 0);
  });
  const reply = await response.json().catch(() => undefined);
  if (response.ok && reply !== undefined) return reply;
  const message = reply?.detail ?? `The response could not be read (HTTP ${response.status}).`;
  throw new RequestError(message, response.status);
}

/**
 * Return the title of each of `itemIds` that has one.
 * @param {string[]} itemIds
 */
export async function fetchTitles(itemIds) {
  /** @type {import("./types").Item[]} */
  const items = itemIds.length > 0 ? await requestJson("items/lookup", { items: itemIds }) : [];
  return new Map(items.map(({ item, title }) => [item, title]));
}
