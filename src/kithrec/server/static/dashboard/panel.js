// An element whose content is loaded asynchronously, with loading and error states.

import { RequestError } from "./api.js";
import { createAlert, createButton, createElement, createHint, setChildren } from "./dom.js";

/** @typedef {() => Promise<import("./dom.js").Child[]>} Loader */

export class Panel {
  element = createElement("div", { className: "panel" });
  #loadCount = 0;

  /** @param {Loader} [loader] The initial content. */
  constructor(loader) {
    if (loader) this.load(loader);
  }

  /**
   * Show the result of `loader`, unless a later `load` or `clear` supersedes it.
   * @param {Loader} loader
   */
  async load(loader) {
    const loadNumber = ++this.#loadCount;
    this.element.ariaBusy = "true";
    if (!this.element.hasChildNodes()) setChildren(this.element, createHint("Loading…"));
    const children = await loader().catch((error) => {
      if (!(error instanceof RequestError)) reportError(error);
      return [createAlert(error.message), createButton("Try again", () => this.load(loader))];
    });
    if (loadNumber !== this.#loadCount) return;
    setChildren(this.element, ...children);
    this.element.ariaBusy = "false";
  }

  clear() {
    this.#loadCount++;
    setChildren(this.element);
    this.element.ariaBusy = "false";
  }
}
