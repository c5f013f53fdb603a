// Calls to the server. Each ends, in a reply or in a Failure that a person can read.

const PATIENCE_SECONDS = 20;
let token = "";

export class Failure extends Error {
  // The status is 0 if no answer came.
  constructor(message, status = 0) {
    super(message);
    this.needsToken = status === 401;
    this.mayPass = status === 0 || status === 408 || status === 429 || status >= 500;
  }
}

export function setToken(text) {
  // A header holds bytes, and the server compares those of UTF-8.
  token = String.fromCharCode(...new TextEncoder().encode(text));
}

// `unwanted` is a signal that the reply is no longer needed.
export async function call(path, body, unwanted) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), 1000 * PATIENCE_SECONDS);
  unwanted?.addEventListener("abort", () => controller.abort());
  let response, text;
  try {
    response = await fetch(`v1/${path}`, {
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      signal: controller.signal,
      ...(body && { method: "POST", body: JSON.stringify(body) }),
    });
    text = await response.text();
  } catch {
    throw new Failure(controller.signal.aborted
      ? `The server did not answer within ${PATIENCE_SECONDS} seconds.`
      : "The server cannot be reached. Check your connection.");
  } finally {
    clearTimeout(timer);
  }
  const reply = parsed(text);
  if (response.ok && reply !== undefined) return reply;
  if (typeof reply?.detail === "string") throw new Failure(reply.detail, response.status);
  // A proxy, or a network's sign-in page, has answered in the server's place.
  throw new Failure(`The answer could not be read (HTTP ${response.status}).`, response.status === 401 ? 401 : 0);
}

export function parsed(json) {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}
