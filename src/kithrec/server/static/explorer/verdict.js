// How a list treats each member. The headline and each member's row both come from `standing`.

import { inWords, NOVELTIES } from "./words.js";

// Their own first choice alone gives this much satisfaction.
const WELL_SERVED_PERCENT = 50;
// No reason names a member who is below both. See CLEAR_APPEAL in recommender/groups.py.
const LEFT_OUT = { percent: 10, beyondPlace: 10 };

export const STANDINGS = { "well": "Well served", "partly": "Partly served", "left-out": "Left out" };

export const percent = (member) => Math.round(100 * member.satisfaction);

export function standing(member) {
  if (percent(member) >= WELL_SERVED_PERCENT) return "well";
  const place = member.best_place ?? Infinity;
  return percent(member) < LEFT_OUT.percent && place > LEFT_OUT.beyondPlace ? "left-out" : "partly";
}

// The titles that places count.
export function among({ novelty, filters }) {
  return `${NOVELTIES[novelty].among}${filters.length ? " that pass the filters" : ""}`;
}

export function verdict(members, choices) {
  const named = (wanted) => inWords(members.filter((one) => standing(one) === wanted).map((one) => one.member));
  const [leftOut, partly] = [named("left-out"), named("partly")];
  if (leftOut) {
    const others = partly ? ` Only partly served: ${partly}.` : "";
    const because = `Nothing here is in their own top ${LEFT_OUT.beyondPlace} among ${among(choices)}.${others}`;
    return { worst: "left-out", headline: `Left out: ${leftOut}`, because };
  }
  if (partly) {
    const because = `The whole list offers them less than their first choice would, among ${among(choices)}.`;
    return { worst: "partly", headline: `Only partly served: ${partly}`, because };
  }
  const place = Math.max(...members.map((member) => member.best_place));
  const gets = place === 1 ? "their first choice" : `one of their own top ${place}`;
  const everyone = members.length < choices.members.length ? "Everyone who was found" : "Everyone";
  const [all, each] = members.length === 1 ? [members[0].member, "They get"] : [everyone, "Each gets"];
  return { worst: "well", headline: `${all} is well served`, because: `${each} ${gets} among ${among(choices)}.` };
}
