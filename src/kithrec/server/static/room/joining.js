// A guest gives a name and a few titles that they like, and gets a key of their own.
import { button, byId, card, draw, el, soft } from "./dom.js";
import { ask, complain, inWords, key } from "./link.js";

const MOST_LIKES = 20;
const TYPING_MS = 200;
const likes = new Map();
let offered = [];
let offeredFor = "";
let searches = 0;

// So that a guest who scans the code a second time is not made a second guest.
const invitation = key();
async function rejoin() {
  const own = localStorage.getItem(invitation);
  if (!own) return;
  const reply = await fetch("/v1/room/view", { headers: { authorization: `Bearer ${own}` } });
  if (reply.ok) location.replace(`#${own}`);
  else if (reply.status === 401) localStorage.removeItem(invitation);
}

function showTitles() {
  const titles = new Map([...offered.map((one) => [one.item, one.title]), ...likes]);
  const toggle = ([item, title]) =>
    button(
      title,
      () => {
        if (!likes.delete(item) && likes.size < MOST_LIKES) likes.set(item, title);
        showTitles();
      },
      { "aria-pressed": likes.has(item) },
    );
  draw("titles", [[...titles], [...likes]], () =>
    offered.length || likes.size ? [...titles].map(toggle) : soft("No well-known title has those words."),
  );
}

async function search(words) {
  const mine = ++searches;
  await new Promise((wake) => setTimeout(wake, words ? TYPING_MS : 0));
  try {
    const found = mine === searches && (await ask(`titles?q=${encodeURIComponent(words)}`));
    if (mine !== searches) return;
    offered = found;
    offeredFor = words.trim();
    showTitles();
  } catch (error) {
    complain(inWords(error));
  }
}

async function join(event) {
  event.preventDefault();
  const typed = byId("words").value.trim();
  if (typed && (typed !== offeredFor || !offered.some(({ item }) => likes.has(item)))) {
    return complain(`“${typed}” is not chosen yet. Tap its title, or clear the search.`);
  }
  const submit = byId("submit");
  submit.disabled = true;
  try {
    const joined = await ask("guests", { name: byId("guest").value, likes: [...likes.keys()] });
    localStorage.setItem(invitation, joined.key);
    location.replace(`#${joined.key}`);
  } catch (error) {
    complain(inWords(error));
    submit.disabled = false;
  }
}

function form() {
  const words = el("input", {
    id: "words",
    type: "search",
    maxLength: 100,
    oninput: () => search(words.value),
    onkeydown: (event) => event.key !== "Enter",
  });
  search("");
  rejoin().catch(() => {});
  return el(
    "form",
    { onsubmit: join },
    card(null, el("label", {}, "Your name", el("input", { id: "guest", required: true, maxLength: 60 }))),
    card(
      "Tap a few that you like",
      el("label", {}, "Or search for one", words),
      el("div", { id: "titles", className: "chips" }),
    ),
    el("button", { id: "submit", className: "primary wide sticky" }, "Join"),
  );
}

export function showJoining(view) {
  byId("greeting").textContent = "You are invited as a guest.";
  draw("join", view.is_open, () => (view.is_open ? form() : soft("The vote is closed.")));
}
