// A search box with a list of matches, for the mouse and the keyboard alike.

import { byId, element, showHint } from "./dom.js";
import { inWords, quoted } from "./words.js";

const SLOW_MILLISECONDS = 400;

// `search` gives options: a label, and `isIn` for one that has been chosen already.
export function picker(input, { search, choose, askForToken }) {
  const list = byId(input.getAttribute("aria-controls"));
  const hint = byId(input.getAttribute("aria-describedby"));
  // `answered` is the query that `options` belong to. Enter never picks from those of another.
  let [options, active, answered] = [[], 0, null];
  let latest = new AbortController();
  // Queries that were entered before their matches came, and messages about those that failed.
  let [entered, queue, missed, isRestored] = [[], Promise.resolve(), [], false];

  function tell(text, isWarning = false) {
    const adding = entered.length ? `Adding ${inWords(entered.map(quoted))}…` : "";
    showHint(hint, [...missed, adding, text].filter(Boolean).join(" "), isWarning || missed.length > 0);
  }

  function show(found, at = 0) {
    [options, active] = [found, at];
    list.replaceChildren(...options.map((option, index) => {
      const row = element("li", { id: `${list.id}-${index}`, role: "option" }, option.label);
      if (option.isIn) row.append(" ", element("small", {}, "Already in"));
      row.ariaSelected = index === active;
      row.onclick = () => pick(option);
      return row;
    }));
    list.hidden = options.length === 0;
    input.ariaExpanded = !list.hidden;
    input.setAttribute("aria-activedescendant", list.hidden ? "" : `${list.id}-${active}`);
  }

  function close() {
    latest.abort();
    answered = null;
    show([]);
  }

  function pick(option) {
    [input.value, missed] = ["", []];
    close();
    take(option);
  }

  function take(option) {
    tell(option.isIn ? `Already in: ${option.label}.` : "");
    if (!option.isIn) choose(option);
  }

  // Takes the first match when it comes, whatever is typed or pressed meanwhile.
  function enter(query) {
    [input.value, missed] = ["", []];
    close();
    entered.push(query);
    tell("");
    queue = queue.then(async () => {
      let option, problem = `Nothing matches ${quoted(query)}.`;
      try {
        [option] = await search(query);
      } catch (failure) {
        if (failure.needsToken) askForToken();
        problem = `${quoted(query)} was not added. ${failure.message}${input.value ? "" : " Press Enter to try again."}`;
      }
      entered.shift();
      if (option) return take(option);
      missed.push(problem);
      if (!input.value) [input.value, isRestored] = [query, true];
      tell("");
    });
  }

  async function look() {
    latest.abort();
    const { signal } = latest = new AbortController();
    const query = input.value;
    if (isRestored) [missed, isRestored] = [[], false];
    const slow = setTimeout(() => { answered = null; show([]); tell("Searching…"); }, SLOW_MILLISECONDS);
    signal.onabort = () => {
      clearTimeout(slow);
      if (hint.textContent.endsWith("Searching…")) tell("");
    };
    try {
      const found = await search(query, signal);
      if (signal.aborted) return;
      answered = query;
      show(found);
      const isMiss = found.length === 0 && query.trim() !== "";
      tell(isMiss ? `Nothing matches ${quoted(query)}.` : "", isMiss);
    } catch (failure) {
      if (signal.aborted) return;
      close();
      if (failure.needsToken) askForToken();
      else tell(`${failure.message} Press Enter to try again.`, true);
    } finally {
      clearTimeout(slow);
    }
  }

  // Pressing a match must not take the focus, which would close the list before the click.
  list.onmousedown = (event) => event.preventDefault();
  input.oninput = input.onclick = look;
  input.onblur = close;
  input.onkeydown = (event) => {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (options.length) show(options, (active + step + options.length) % options.length);
      else look();
    } else if (event.key === "Enter") {
      event.preventDefault();
      if (answered === input.value) {
        if (options.length) pick(options[active]);
      } else if (input.value.trim()) {
        enter(input.value);
      } else {
        // With nothing typed, the first match would be anyone at all.
        look();
      }
    } else if (event.key === "Escape") {
      close();
    }
  };
  // `settle` waits for what was entered, and gives whether all of it was found.
  return { settle: () => (entered.length ? queue.then(() => missed.length === 0) : true) };
}
