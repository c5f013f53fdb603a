// All that the visitor has chosen lives in the address, after the #, which no server or log sees.
// A member is { name }, and a guest is { name, likes }. A filter is [column, relation, value].

import { parsed } from "./api.js";
import { NOVELTIES, RELATIONS } from "./words.js";

const DEFAULT_LENGTH = 10;
const LONGEST = 100;

const isText = (value) => typeof value === "string" && value.trim() !== "";
const areTexts = (values) => Array.isArray(values) && values.length > 0 && values.every(isText);

// As the server reads an id.
export const asId = (text) => text.replace(/[\u00a0\u202f]/g, " ").trim().normalize();

// "Guest", then "Guest 2", and so on.
export function distinctName(wanted, members) {
  const taken = new Set(members.map((member) => member.name.toLowerCase()));
  let name = wanted;
  for (let number = 2; taken.has(name.toLowerCase()); number++) name = `${wanted} ${number}`;
  return name;
}

// Each reader adds one part of the address to the choices, or gives false.
const READERS = {
  member({ members }, text) {
    const name = asId(text);
    if (!name) return false;
    return members.some((member) => !member.likes && member.name === name) || members.push({ name });
  },
  guest({ members }, text) {
    const guest = parsed(text);
    return isText(guest?.name) && areTexts(guest.likes)
      && members.push({ name: distinctName(asId(guest.name), members), likes: guest.likes });
  },
  strategy({ strategies }, text, model) {
    return strategies.length < 2 && model.strategies.some(({ name }) => name === text) && strategies.push(text);
  },
  n(choices, text) {
    return /^[1-9]\d*$/.test(text) && Number(text) <= LONGEST && (choices.length = Number(text));
  },
  exclude_seen(choices, text) {
    return Object.hasOwn(NOVELTIES, text) && (choices.novelty = text);
  },
  where({ filters }, text) {
    const filter = parsed(text);
    return areTexts(filter) && filter.length === 3 && Object.hasOwn(RELATIONS, filter[1]) && filters.push(filter);
  },
};

export function readAddress(model) {
  const choices = { members: [], strategies: [], length: DEFAULT_LENGTH, novelty: model.default_exclude_seen, filters: [] };
  const unread = [];
  for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
    if (!(Object.hasOwn(READERS, key) && READERS[key](choices, text, model))) unread.push(`${key}=${text}`);
  }
  choices.strategies[0] ??= model.default_strategy;
  choices.strategies[1] ??= choices.strategies[0] === "fair" ? "product" : "fair";
  return { choices, unread };
}

// Each change is a step that Back undoes.
export function writeAddress({ members, strategies, length, novelty, filters }, model) {
  const parts = new URLSearchParams([
    ...members.map((member) => (member.likes ? ["guest", JSON.stringify(member)] : ["member", member.name])),
    ...strategies.map((strategy) => ["strategy", strategy]),
    ...filters.map((filter) => ["where", JSON.stringify(filter)]),
  ]);
  if (length !== DEFAULT_LENGTH) parts.set("n", length);
  if (novelty !== model.default_exclude_seen) parts.set("exclude_seen", novelty);
  if (location.hash !== `#${parts}`) history.pushState(null, "", `#${parts}`);
}
