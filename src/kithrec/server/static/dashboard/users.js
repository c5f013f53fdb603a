// The users view: one user's history, friends and current list.

import { fetchTitles, RequestError, requestJson } from "./api.js";
import {
  createButton,
  createCard,
  createElement,
  createHint,
  createItemList,
  createLabel,
  createRow,
  createTable,
} from "./dom.js";
import { formatTime } from "./format.js";
import { Panel } from "./panel.js";

const MAX_ROWS = 100;

/**
 * Create a field for a user id, with suggestions if the server allows searching for users.
 * @param {import("./types").ServerInfo} server
 * @param {string} label
 */
export function createUserField(server, label) {
  const input = createElement("input", { autocomplete: "off", spellcheck: false, maxLength: 500 });
  const suggestions = createElement("datalist", { id: `users-${label.replaceAll(/\W/g, "")}` });
  if (server.people_search) {
    input.setAttribute("list", suggestions.id);
    input.oninput = input.onfocus = async () => {
      const query = input.value;
      /** @type {string[]} Suggestions are optional, so a failed search shows none. */
      const userIds = await requestJson(`users?q=${encodeURIComponent(query)}`).catch(() => []);
      if (query !== input.value) return;
      suggestions.replaceChildren(...userIds.map((userId) => new Option("", userId)));
    };
  }
  return { input, field: createElement("div", {}, createLabel(label, input), suggestions) };
}

/**
 * @param {import("./types").ServerInfo} server
 * @returns {HTMLElement}
 */
export function createUsersView(server) {
  const { input, field } = createUserField(server, "User id");
  input.required = true;
  const details = new Panel();

  /** @param {string} userId */
  function showUser(userId) {
    input.value = userId;
    details.load(() => loadUser(userId, showUser));
  }

  const button = createElement("button", { className: "primary" }, "Show");
  const form = createElement("form", {}, createRow(field, button));
  form.onsubmit = (event) => {
    event.preventDefault();
    showUser(input.value);
  };
  const card = createCard("Find a user", form);
  return createElement("div", { className: "view" }, card, details.element);
}

/**
 * @param {string} userId
 * @param {(userId: string) => void} showUser
 */
async function loadUser(userId, showUser) {
  /** @type {import("./types").UserDetails} */
  let user;
  try {
    user = await requestJson(`users/${encodeURIComponent(userId)}?n=${MAX_ROWS}`);
  } catch (error) {
    if (!(error instanceof RequestError && error.status === 404)) throw error;
    return [createCard("No such user", createHint(`Nothing is stored about “${userId}”.`))];
  }
  const list = new Panel(async () => [
    createItemList(await requestJson("recommend", { user: userId, explain: true })),
  ]);
  const friends = user.links.map(({ friend }) => createButton(friend, () => showUser(friend)));
  return [
    createElement(
      "div",
      { className: "view user" },
      createCard("Current list", createHint("With default options and no scenario."), list.element),
      createCard("History", new Panel(() => loadHistory(user.events)).element),
      createCard(
        "Friends",
        friends.length > 0 ? createRow(...friends) : createHint("This user follows nobody."),
        friends.length === MAX_ROWS && createHint(`Only the first ${MAX_ROWS} are shown.`),
      ),
    ),
  ];
}

/** @param {import("./types").UserDetails["events"]} events */
async function loadHistory(events) {
  if (events.length === 0) return [createHint("This user has no events.")];
  const titles = await fetchTitles(events.map(({ item }) => item));
  const rows = events.map(({ item, kind, rating, time, received_at }) => [
    titles.get(item) ?? item,
    [kind, rating].join(" ").trim(),
    formatTime(time ?? received_at),
  ]);
  return [
    createHint(events.length < MAX_ROWS ? `${events.length} in all.` : `The latest ${MAX_ROWS}.`),
    createTable("Events", ["Item", "Event", "Time"], rows),
  ];
}
