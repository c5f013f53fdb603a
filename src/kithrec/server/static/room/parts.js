// What the host's page and a member's have in common.
import { card, el, soft } from "./dom.js";

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
const facts = (title) => title.facts.length > 0 && soft(title.facts.join(" · "));

export function shortlist(view, controls = () => null) {
  const most = Math.max(1, ...view.shortlist.map((choice) => choice.votes));
  const entry = (choice) =>
    el(
      "li",
      { className: choice.votes === most ? "card leading" : "card" },
      el("h3", {}, choice.title),
      el("span", { className: "votes" }, counted(choice.votes, "vote")),
      facts(choice),
      el(
        "p",
        { className: "reason" },
        sentence(choice.reason),
        choice.my_stars && el("span", { className: "mine" }, ` For you, about ${choice.my_stars} of 5 stars.`),
      ),
      controls(choice),
    );
  return el("ol", { className: "shortlist" }, view.shortlist.map(entry));
}

export function whyEmpty(view) {
  if (!view.people.some((person) => person.is_coming)) {
    return "The shortlist appears when someone says that they are coming.";
  }
  const advice = view.filters.repeats ? "" : ", or allow titles that some have seen";
  return `Nothing is left to choose from. The host can loosen the filters${advice}.`;
}

export function winner(view, ...children) {
  const [pick] = view.evenings;
  const heading = el("p", { className: "soft" }, "The pick is");
  return el("section", { className: "card winner" }, heading, el("h2", {}, pick.title), facts(pick), ...children);
}

export function earlier(view) {
  const evenings = view.evenings.slice(view.is_open ? 0 : 1);
  const day = (date) => new Date(`${date}T12:00`).toLocaleDateString([], { dateStyle: "medium" });
  const entry = (one) => el("li", {}, one.title, el("span", { className: "soft" }, ` ${day(one.date)}`));
  return evenings.length > 0 && card("Earlier picks", el("ul", { className: "plain" }, evenings.map(entry)));
}
