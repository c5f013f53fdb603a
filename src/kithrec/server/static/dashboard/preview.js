// Compares a list under the saved scenario with the same list under the edited one.

import { requestJson } from "./api.js";
import {
  createButton,
  createElement,
  createItemList,
  createLabel,
  createRow,
  createSelect,
  setChildren,
} from "./dom.js";
import { createItemSearch } from "./item-search.js";
import { createUserField } from "./users.js";

/** @import { ListReply, Scenario, ServerInfo } from "./types" */

/** @type {[route: string, text: string][]} */
const LIST_KINDS = [
  ["recommend", "For one user"],
  ["group", "For a group"],
  ["pick", "One pick for a group"],
  ["similar", "Similar items"],
  ["trending", "Trending"],
];

/** The fields that select whose list is previewed. */
export class PreviewFields {
  element = createRow();
  #server;
  #variantNames;
  #variant;
  #route;
  #itemId = "";
  /** @type {ReturnType<typeof createUserField>[]} */
  #userFields = [];
  #subjectFields = createElement("div", { className: "contents" });
  #itemSearch = createItemSearch("", (match) => {
    this.#itemId = match?.item ?? "";
  });

  /**
   * @param {ServerInfo} server
   * @param {Scenario} scenario
   */
  constructor(server, scenario) {
    this.#server = server;
    this.#variantNames = Object.keys(scenario.variants);
    this.#variant = this.#variantNames[0];
    const ruleSets = [scenario, ...Object.values(scenario.variants)];
    this.#route = ruleSets.some(({ options }) => options.strategy) ? "group" : "recommend";
    const routeSelect = createSelect(LIST_KINDS, this.#route, (route) => {
      this.#route = route;
      this.#showSubjectFields();
    });
    const variantSelect = createSelect(
      this.#variantNames.map((name) => [name, name]),
      this.#variant ?? "",
      (name) => {
        this.#variant = name;
      },
    );
    setChildren(
      this.element,
      createLabel("List", routeSelect),
      this.#variant && createLabel("Variant", variantSelect),
      this.#subjectFields,
    );
    this.#addUserField();
  }

  get #isGroup() {
    return this.#route === "group" || this.#route === "pick";
  }

  #addUserField() {
    const count = this.#userFields.length;
    const userField = createUserField(this.#server, count ? `User ${count + 1}` : "User");
    userField.input.placeholder = "A new visitor";
    this.#userFields.push(userField);
    this.#showSubjectFields();
    if (count > 0) userField.input.focus();
  }

  get #visibleUserFields() {
    return this.#isGroup ? this.#userFields : this.#userFields.slice(0, 1);
  }

  #showSubjectFields() {
    setChildren(
      this.#subjectFields,
      this.#route === "similar" && this.#itemSearch,
      ...this.#visibleUserFields.map(({ field }) => field),
      this.#isGroup && createButton("Add a member", () => this.#addUserField()),
    );
  }

  /**
   * Return the list that `scenario` gives. A scenario that is sent inline is not recorded.
   * @param {Scenario} scenario
   * @returns {Promise<ListReply>}
   */
  async requestList(scenario) {
    const users = this.#visibleUserFields.map(
      ({ input }, index) => input.value || { name: `visitor ${index + 1}` },
    );
    const body = {
      scenario,
      variant: this.#variant,
      ...(this.#isGroup ? { members: users } : { user: users[0] }),
    };
    if (this.#route === "trending") return requestJson("trending", body);
    if (this.#route === "similar") return requestJson("similar", { ...body, item: this.#itemId });
    return requestJson(this.#route, { ...body, explain: true });
  }

  /** The reason why the fields are incomplete, if they are. */
  get error() {
    return this.#route === "similar" && !this.#itemId ? "Choose an item to preview." : null;
  }
}

/**
 * @param {string} title
 * @param {ListReply} list
 */
export function createPreviewColumn(title, list) {
  const heading = createElement("h3", {}, title);
  return createElement("section", { ariaLabel: title }, heading, createItemList(list));
}
