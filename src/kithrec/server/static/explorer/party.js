// Who is coming: the search for members, the form for a guest, and everyone's chips.

import { asId, distinctName } from "./address.js";
import { call } from "./api.js";
import { byId, element, showChips, showHint } from "./dom.js";
import { picker } from "./picker.js";
import { quoted, titleOf } from "./words.js";

const MATCHES = 8;

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const matches = (name, query) => folded(query).split(/\s+/).every((word) => folded(name).includes(word));

async function findMembers({ model, choices: { members } }, text, signal) {
  const query = asId(text);
  const names = model.people_search
    ? await call(`users?n=${MATCHES + members.length}&q=${encodeURIComponent(query)}`, null, signal)
    : [query].filter(Boolean);
  const present = members.filter(({ name }) => query && matches(name, query));
  const absent = names.filter((name) => !members.some((member) => !member.likes && member.name === name));
  // Enter takes the first. A whole name leads, and otherwise a member goes before any stranger.
  const closeness = ({ label }) => (folded(label) === folded(query)) + (model.people_search && label === query);
  return [...present.map(({ name }) => ({ label: name, isIn: true })), ...absent.map((label) => ({ label }))]
    .sort((one, other) => closeness(other) - closeness(one))
    .slice(0, MATCHES);
}

// The address holds ids, so the titles of a guest's likes are looked up once each.
const titles = new Map();
const lookups = new Map();
const labelOf = (item) => titles.get(item) ?? item;
const findTitles = (query, signal) => call(`items?n=${MATCHES}&q=${encodeURIComponent(query)}`, null, signal);

function loadTitles(items) {
  for (const item of items.filter((one) => !titles.has(one) && !lookups.has(one))) {
    lookups.set(item, findTitles(item).then(
      (found) => found.forEach((one) => titles.set(one.item, titleOf(one))),
      () => lookups.delete(item)));
  }
  return Promise.all(items.map((item) => lookups.get(item)));
}

let editGuest;

function setUpGuestForm(page) {
  const form = byId("guest");
  let likes = [];
  // The name of the guest who is being changed, or null for a new one.
  let editedName = null;
  const isEdited = (member) => member.likes && member.name === editedName;
  const guestName = () => distinctName(asId(byId("guest-name").value) || "Guest", page.choices.members.filter((one) => !isEdited(one)));

  function showLikes() {
    showChips(byId("guest-likes"), likes.map((item) => ({ label: labelOf(item) })), (index) => { likes.splice(index, 1); showLikes(); });
  }

  function fill(guest) {
    [editedName, likes] = [guest?.name ?? null, [...guest?.likes ?? []]];
    form.reset();
    byId("guest-name").value = editedName ?? "";
    byId("save-guest").textContent = guest ? "Save changes" : "Add to group";
    showHint(byId("title-hint"), "");
    showLikes();
    loadTitles(likes).then(showLikes);
  }

  function toggle(open) {
    form.hidden = !open;
    byId("new-guest").ariaExpanded = open;
    byId("guest-name").placeholder = guestName();
    byId(open ? "guest-name" : "new-guest").focus();
  }

  function refuse(text) {
    byId("find-title").focus();
    showHint(byId("title-hint"), text, true);
  }

  const titlePicker = picker(byId("find-title"), {
    async search(query, signal) {
      const found = await findTitles(query, signal);
      found.forEach((one) => titles.set(one.item, titleOf(one)));
      const isOnlyAnId = ({ item }) => item === query.trim() && !labelOf(item).includes(item);
      return found.sort((one, other) => isOnlyAnId(one) - isOnlyAnId(other)).map(({ item }) => ({ item, label: labelOf(item), isIn: likes.includes(item) }));
    },
    choose({ item }) { likes.push(item); showLikes(); },
    askForToken: page.askForToken,
  });
  editGuest = (guest) => { fill(guest); toggle(true); };
  byId("new-guest").onclick = () => {
    const wasEditing = editedName !== null;
    if (wasEditing) fill(null);
    toggle(form.hidden || wasEditing);
  };
  byId("cancel-guest").onclick = () => { fill(null); toggle(false); };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!(await titlePicker.settle()) || form.hidden) return;
    const typed = byId("find-title").value.trim();
    if (typed) return refuse(`${quoted(typed)} is not chosen yet. Press Enter for its first match, pick another, or clear the box.`);
    if (likes.length === 0) return refuse("Choose at least one title that the guest likes.");
    const guest = { name: guestName(), likes };
    const { members } = page.choices;
    const changed = members.some(isEdited) ? members.map((one) => (isEdited(one) ? guest : one)) : [...members, guest];
    fill(null);
    toggle(false);
    page.change({ members: changed });
  };
}

function guestRow(guest) {
  const text = element("span");
  const show = () => { text.textContent = `${guest.name} likes ${guest.likes.map(labelOf).join("; ")}.`; };
  show();
  loadTitles(guest.likes).then(show);
  const ariaLabel = `Change ${guest.name}'s likes`;
  return element("li", {}, text, " ", element("button", { type: "button", ariaLabel, onclick: () => editGuest(guest) }, "Change"));
}

export function setUpParty(page) {
  picker(byId("find-member"), {
    search: (query, signal) => findMembers(page, query, signal),
    choose: ({ label }) => page.change({ members: [...page.choices.members, { name: label }] }),
    askForToken: page.askForToken,
  });
  setUpGuestForm(page);
}

// `unknown` holds the members whom the server does not know.
export function showParty(page, unknown = []) {
  const { members } = page.choices;
  const chips = members.map((member) => (unknown.includes(member)
    ? { label: member.name, tag: "not found", className: "warning" }
    : { label: member.name, tag: member.likes && "guest" }));
  showChips(byId("members"), chips, (index) => page.change({ members: members.filter((_, at) => at !== index) }));
  byId("guests").replaceChildren(...members.filter(({ likes }) => likes).map(guestRow));
  byId("find-member").placeholder = page.model.people_search ? "Search for a person" : "Type an exact id";
}
