// A member's or a guest's page.
import { button, byId, card, draw, el, soft } from "./dom.js";
import { showJoining } from "./joining.js";
import { change, follow } from "./link.js";
import { counted, earlier, shortlist, whyEmpty, winner } from "./parts.js";

function attendance({ me, people }) {
  const answer = (label, is_coming) =>
    button(label, () => change("coming", { is_coming }, true), {
      "aria-pressed": me.is_coming === is_coming,
      className: me.is_coming === null && is_coming ? "vote" : "",
    });
  const names = people.filter((person) => person.is_coming).map((person) => person.name);
  return card(
    me.is_coming === null && "Are you coming?",
    el("div", { className: "row" }, answer("I’m coming", true), answer("Not this time", false)),
    names.length > 0 && soft(`Coming: ${names.join(", ")}`),
  );
}

function controls({ me }, { item, has_my_vote }) {
  return (
    me.is_coming &&
    el(
      "div",
      { className: "row" },
      button(has_my_vote ? "Voted" : "Vote", () => change("vote", { item, is_for: !has_my_vote }), {
        "aria-pressed": has_my_vote,
        className: "vote",
      }),
      button("Seen it", () => change("seen", { item })),
      button("Veto", () => change("veto", { item }), { disabled: me.vetoes_left === 0 }),
    )
  );
}

function voting(view) {
  if (view.shortlist.length === 0) return soft(whyEmpty(view));
  const left = view.me.vetoes_left;
  const vetoes = left === 1 ? "1 veto" : `${left} vetoes`;
  return [
    view.me.is_coming &&
      soft(`Vote for all that you would watch. You have ${vetoes} left, and nobody sees who used one.`),
    shortlist(view, (choice) => controls(view, choice)),
  ];
}

function rating({ item, title, my_stars }) {
  const star = (stars) =>
    button(stars <= my_stars ? "★" : "☆", () => change("rating", { item, stars }, true), {
      "aria-label": counted(stars, "star"),
    });
  return card(
    `How was ${title}?`,
    el("div", { className: "row stars" }, [1, 2, 3, 4, 5].map(star)),
    soft(my_stars ? "Thank you. The next pick will remember it." : "Rate it afterwards. Only you see your stars."),
  );
}

function evening(view) {
  const unrated = view.to_rate && view.to_rate.my_stars === null;
  if (view.is_open) {
    return [attendance(view), voting(view), unrated && rating(view.to_rate), earlier(view)].flat();
  }
  const isTonight = view.to_rate?.item === view.evenings[0].item;
  return [winner(view), (isTonight || unrated) && rating(view.to_rate), earlier(view)];
}

follow((view) => {
  if (view.role === "invited") return showJoining(view);
  byId("greeting").textContent = `Hello, ${view.me.name}.`;
  draw("evening", view, () => evening(view));
});
