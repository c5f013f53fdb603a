// The dashboard's entry point: authentication, and navigation between the views.

import { RequestError, requestJson, setToken } from "./api.js";
import { createAlert, createCard, createElement, createLabel, createRow } from "./dom.js";
import { createOverview } from "./overview.js";
import { Panel } from "./panel.js";
import { createScenariosView } from "./scenarios.js";
import { createUsersView } from "./users.js";

const VIEW_FACTORIES = new Map([
  ["#overview", createOverview],
  ["#scenarios", createScenariosView],
  ["#users", createUsersView],
]);
const SYNTHETIC_NOTICE =
  "This traffic is synthetic. The demo generated it, so it says nothing about real users.";

const page = new Panel(() => loadPage(false));
document.querySelector("main")?.append(page.element);

/** @param {boolean} hasToken Whether the user has entered a token. */
async function loadPage(hasToken) {
  try {
    /** @type {import("./types").ServerInfo} */
    const server = await requestJson("model");
    /** @type {import("./types").ModelStatus} */
    const { synthetic } = await requestJson("dashboard/model");
    const banner = synthetic && createElement("p", { className: "banner" }, SYNTHETIC_NOTICE);
    return [banner, createViewContainer(server)];
  } catch (error) {
    if (error instanceof RequestError && error.status === 401) return [createTokenForm(hasToken)];
    throw error;
  }
}

/** @param {boolean} wasRefused */
function createTokenForm(wasRefused) {
  const input = createElement("input", { type: "password", autocomplete: "off", required: true });
  const form = createElement(
    "form",
    {},
    createRow(
      createLabel("Token", input),
      createElement("button", { className: "primary" }, "Unlock"),
    ),
    wasRefused && createAlert("That is not this server's token."),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    page.load(() => loadPage(true));
  };
  requestAnimationFrame(() => input.focus());
  return createCard("This server needs its token", form);
}

/**
 * Return the element that shows the view named in the URL fragment.
 * @param {import("./types").ServerInfo} server
 */
function createViewContainer(server) {
  const container = createElement("div");
  /** A view is hidden and not removed, so that navigation keeps unsaved edits. */
  const views = /** @type {Map<string, HTMLElement>} */ (new Map());

  function showCurrentView() {
    const fragment = VIEW_FACTORIES.has(location.hash) ? location.hash : "#overview";
    // The overview has no input, so it is reloaded on every visit.
    views.get("#overview")?.remove();
    views.delete("#overview");
    const view = views.get(fragment) ?? VIEW_FACTORIES.get(fragment)?.(server);
    if (view && !views.has(fragment)) views.set(fragment, container.appendChild(view));
    for (const [key, element] of views) element.hidden = key !== fragment;
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.getAttribute("href") === fragment ? "page" : null;
    }
  }

  window.onhashchange = showCurrentView;
  showCurrentView();
  document.querySelector("nav")?.removeAttribute("hidden");
  return container;
}
