// One strategy's card: its list, the verdict on it, and how each member fares.

import { byId, element, optionsOf } from "./dom.js";
import { among, percent, standing, STANDINGS, verdict } from "./verdict.js";
import { EVERYDAY_STRATEGIES, STRATEGIES, titleOf } from "./words.js";

// A cell's shade: within someone's own top 3, 10, 25 or 60, or beyond.
const SHADE_ENDS = [3, 10, 25, 60];

function strategyGroups(model) {
  const order = Object.keys(STRATEGIES);
  const groups = { "Everyday": [], "From research": [], "Reconstructed from a paper's abstract": [] };
  const [everyday, research, reconstructed] = Object.values(groups);
  const sorted = [...model.strategies].sort((one, other) => order.indexOf(one.name) - order.indexOf(other.name));
  for (const { name, reconstruction } of sorted) {
    const group = reconstruction ? reconstructed : EVERYDAY_STRATEGIES.includes(name) ? everyday : research;
    group.push([name, name in STRATEGIES ? `${STRATEGIES[name][0]} (${name})` : name]);
  }
  return Object.entries(groups).map(([label, pairs]) => element("optgroup", { label }, ...optionsOf(pairs)));
}

// The name has a line to itself above the places, so that no screen is too narrow for it.
function memberRows(member, items) {
  const bar = element("span", { className: "bar" });
  bar.style.setProperty("--filled", `${percent(member)}%`);
  const heading = element("div", {},
    element("span", { className: "name" }, member.member), " ",
    element("span", { className: "satisfaction" }, `${STANDINGS[standing(member)]} `, bar, ` ${percent(member)}%`));
  const cells = member.places.map((place, index) => element("td", {
    className: `heat-${SHADE_ENDS.filter((end) => place > end).length}`,
    title: `${titleOf(items[index])}: number ${place} for ${member.member}`,
  }, place > 99 ? "–" : place));
  return element("tbody", { className: standing(member) },
    element("tr", {}, element("th", { scope: "rowgroup", colSpan: items.length }, heading)),
    element("tr", {}, ...cells));
}

export class Side {
  constructor(model, label, chooseStrategy) {
    this.model = model;
    this.card = byId("side").content.firstElementChild.cloneNode(true);
    this.part(".strategy span").textContent = label;
    this.part("select").append(...strategyGroups(model));
    this.part("select").onchange = ({ target }) => chooseStrategy(target.value);
  }

  part(selector) {
    return this.card.querySelector(selector);
  }

  // The stylesheet shows a list only in the state "ready", so never one for earlier choices.
  setState(state) {
    this.card.dataset.state = state;
    this.card.ariaBusy = state === "waiting";
  }

  wait(strategy) {
    const isReconstruction = this.model.strategies.find(({ name }) => name === strategy).reconstruction;
    this.part("select").value = strategy;
    this.part(".about").textContent = (STRATEGIES[strategy]?.[1] ?? "")
      + (isReconstruction ? " It is a reconstruction, and may differ from the original." : "");
    this.setState("waiting");
  }

  announce({ worst, headline, because }) {
    this.part(".outcome").className = `outcome ${worst}`;
    this.part(".verdict").textContent = headline;
    this.part(".because").textContent = because;
  }

  showNoList(headline, because = "") {
    this.announce({ worst: "", headline, because });
    this.setState("empty");
  }

  show({ items, members }, choices) {
    if (items.length === 0) {
      this.showNoList("Nothing is left to choose from", "Remove a filter, or allow repeats, under “Length and filters”.");
      return;
    }
    const position = (member) => choices.members.findIndex(({ name }) => name === member.member);
    members.sort((one, other) => position(one) - position(other));
    this.announce(verdict(members, choices));
    this.part(".list").replaceChildren(...items.map((item) => element("li", {},
      element("span", { className: "title" }, titleOf(item)), " ",
      element("span", { className: "reason" }, item.reason))));
    const ranks = items.map((item) => element("th", { scope: "col" }, `#${item.rank}`));
    this.part(".heat").classList.toggle("long", items.length > 10);
    this.part(".heat").style.setProperty("--columns", items.length);
    this.part(".heat").replaceChildren(
      element("thead", {}, element("tr", {}, ...ranks)),
      ...members.map((member) => memberRows(member, items)));
    this.part(".places").replaceChildren(element("b", {}, "Each square"),
      ` is a title's place in that member's predicted order of ${among(choices)}. Their first choice is 1, and a dash is 100 or later.`,
      choices.novelty === "all" ? " Titles that they have had come after all of those." : "");
    this.setState("ready");
  }
}
