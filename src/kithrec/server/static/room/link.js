// Talking to the room with the key in the address, and following it as it changes.
import { byId } from "./dom.js";

const POLL_MS = 1000;
const PATIENCE_MS = 8000;
const PROBLEM_MS = 6000;
const DOUBLE_TAP_MS = 500;
const OFFLINE = "The room cannot be reached. Trying again…";
let show, fading;
let isBusy = false;
let changes = 0;
let lastChange = { route: "", at: 0 };

// The key comes after the #, which a browser never sends as part of an address.
export const key = () => location.hash.slice(1).replace(/[^\w.-]/g, "");

export async function ask(route, body) {
  const reply = await fetch(`/v1/room/${route}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${key()}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const content = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(content.detail), { status: reply.status });
  return content;
}

export function complain(text, lasts = false) {
  clearTimeout(fading);
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
  if (!lasts) fading = setTimeout(() => complain("", true), PROBLEM_MS);
}

export const inWords = (error) =>
  error.status ? error.message : "That did not reach the room. Try again.";

// The second tap of two would land on whatever has taken the first one's place.
export async function change(route, body = {}, isQueued = false) {
  const isDouble = route !== "vote" && Date.now() - lastChange.at < DOUBLE_TAP_MS;
  if (!isQueued && (isBusy || (isDouble && lastChange.route === route && !body.person))) return;
  isBusy = true;
  changes += 1;
  try {
    present(await ask(route, body));
    complain("");
  } catch (error) {
    complain(inWords(error));
  } finally {
    isBusy = false;
    changes += 1;
    lastChange = { route, at: Date.now() };
  }
}

function present(view) {
  const page = view.role === "host" ? "/host" : "/room";
  if (location.pathname !== page) return location.replace(page + location.hash);
  document.title = byId("name").textContent = view.name;
  byId("credit").textContent = view.credit ?? "";
  show(view);
}

async function look() {
  const before = changes;
  try {
    const view = await ask("view");
    // A reply that set out before a change would undo it on the screen.
    if (before === changes && !isBusy) present(view);
    if (byId("problem").textContent === OFFLINE) complain("");
  } catch (error) {
    if (error.status === 401 || error.status === 403) return shut(error.message);
    complain(OFFLINE, true);
  }
  return true;
}

function shut(reason) {
  document.querySelector("main").replaceChildren();
  byId("name").textContent = "This link does not open a room";
  byId("greeting").textContent = reason;
  byId("credit").textContent = "";
  complain("");
  return false;
}

export async function follow(showView) {
  show = showView;
  addEventListener("hashchange", () => location.reload());
  while (document.hidden || (await look())) {
    await new Promise((wake) => setTimeout(wake, POLL_MS));
  }
}
