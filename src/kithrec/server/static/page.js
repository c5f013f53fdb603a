// The page that compares two strategies for a group. Every change goes into the address, and the
// page is then drawn from the address, so a reload, Back and a shared link all show the same.

import { readAddress, writeAddress } from "./explorer/address.js";
import { call, Failure, setToken } from "./explorer/api.js";
import { byId, element, ignoreSecondClicks, showHint } from "./explorer/dom.js";
import { setUpOptions, showColumns, showOptions, whereOf } from "./explorer/options.js";
import { setUpParty, showParty } from "./explorer/party.js";
import { Side } from "./explorer/side.js";
import { inWords, quoted } from "./explorer/words.js";

// What the parts of the page share.
const page = { model: null, columns: [], choices: null, change, askForToken };
let sides = [];
let latest = new AbortController();

function change(changes) {
  writeAddress({ ...page.choices, ...changes }, page.model);
  draw();
}

function showStatus(text) {
  byId("status").textContent = text;
  byId("problem").hidden = true;
}

function showWarnings(warnings) {
  byId("warnings").replaceChildren(...warnings.map((warning) => element("p", {}, warning)));
  byId("warnings").hidden = warnings.length === 0;
}

function askForToken() {
  const isRetry = !byId("unlock").hidden;
  const why = page.model ? "The server's token has changed. Your group is kept." : "Ask whoever runs the server for it.";
  latest.abort();
  showStatus("");
  showWarnings([]);
  showHint(byId("token-hint"), isRetry ? "That is not the token." : why, isRetry);
  byId("explorer").hidden = byId("results").hidden = true;
  byId("unlock").hidden = false;
  byId("token").focus();
  byId("token").select();
}

function showFailure(failure, retry) {
  if (!(failure instanceof Failure)) throw failure;
  if (failure.needsToken) return askForToken();
  showStatus("");
  byId("problem").hidden = false;
  byId("problem").firstElementChild.textContent = failure.message;
  // Before the page has started, there is nothing else to try.
  Object.assign(byId("retry"), { hidden: !failure.mayPass && retry !== start, onclick: retry });
}

// The server takes an unknown id for someone with no history. A list must not rest on that.
async function listFor(choices, strategy, signal) {
  const ask = (members) => call("group", {
    members: members.map((member) => (member.likes ? member : member.name)),
    n: choices.length,
    exclude_seen: choices.novelty,
    where: whereOf(choices.filters),
    explain: true,
    strategy,
  }, signal);
  const reply = await ask(choices.members);
  const strangers = reply.members.filter(({ known }) => !known).map(({ member }) => member);
  const unknown = choices.members.filter(({ name, likes }) => !likes && strangers.includes(name));
  if (unknown.length === 0) return { reply, unknown };
  const known = choices.members.filter((member) => !unknown.includes(member));
  return { reply: known.length ? await ask(known) : null, unknown };
}

async function draw() {
  latest.abort();
  const { signal } = latest = new AbortController();
  const { choices, unread } = readAddress(page.model);
  const warnings = new Set(unread.map((part) => `This part of the address was not understood: ${part}`));
  const isEmpty = choices.members.length === 0;
  page.choices = choices;
  showParty(page);
  showOptions(page);
  showWarnings([...warnings]);
  showStatus(isEmpty ? "Add two or more people to see a list for all of them." : "");
  byId("results").hidden = isEmpty;
  if (isEmpty) return;

  await Promise.all(sides.map(async (side, index) => {
    side.wait(choices.strategies[index]);
    try {
      const { reply, unknown } = await listFor(choices, choices.strategies[index], signal);
      if (signal.aborted) return;
      if (unknown.length) {
        const names = inWords(unknown.map(({ name }) => quoted(name)));
        warnings.add(`Not found, and so not counted: ${names}. Check the spelling, or add them as a guest.`);
        showParty(page, unknown);
      }
      reply?.notes.forEach((note) => warnings.add(note));
      showWarnings([...warnings]);
      if (reply) side.show(reply, choices);
      else byId("results").hidden = true;
    } catch (failure) {
      if (signal.aborted) return;
      side.showNoList("No list yet");
      showFailure(failure, draw);
    }
  }));
}

async function start() {
  showStatus("Loading…");
  try {
    [page.model, page.columns] = await Promise.all([call("model"), call("columns")]);
  } catch (failure) {
    return showFailure(failure, start);
  }
  sides = ["Strategy", "Compare with"].map((label, index) => new Side(page.model, label, (strategy) => {
    change({ strategies: page.choices.strategies.map((old, at) => (at === index ? strategy : old)) });
  }));
  byId("results").replaceChildren(...sides.map((side) => side.card));
  [byId("unlock").hidden, byId("explorer").hidden] = [true, false];
  byId("unlock").reset();
  showColumns(page);
  await draw();
}

ignoreSecondClicks();
setUpParty(page);
setUpOptions(page);
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  start();
};
addEventListener("hashchange", () => { if (!byId("explorer").hidden) draw(); });
addEventListener("online", () => { if (!byId("problem").hidden) byId("retry").onclick(); });
start();
