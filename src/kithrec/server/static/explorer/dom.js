// Building the page. Every text goes in as a text node, never as HTML.

const DOUBLE_TAP = { milliseconds: 350, pixels: 24 };

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// From pairs of a value and its label.
export const optionsOf = (pairs) => pairs.map(([value, label]) => element("option", { value }, label));

export function showHint(hint, text, isWarning = false) {
  hint.textContent = text;
  hint.classList.toggle("warning", isWarning);
}

// Each chip has a label, and may have a tag and a class. Pressing one removes it. Its `joiner` is
// the word before it, and "or" puts it in one group with the chip before.
export function showChips(list, chips, remove) {
  list.replaceChildren();
  chips.forEach(({ label, tag, joiner, className = "" }, index) => {
    const ariaLabel = `Remove ${label}${tag ? ` (${tag})` : ""}`;
    const button = element("button", { type: "button", className, ariaLabel }, label);
    if (tag) button.append(" ", element("small", {}, tag));
    button.onclick = (event) => {
      remove(index);
      // Only the keyboard needs the focus back. On a phone, an input would open the keys.
      if (event.detail > 0) return;
      const buttons = [...list.querySelectorAll("button")];
      (buttons[index] ?? buttons.at(-1) ?? list.parentElement.querySelector("[role=combobox], summary")).focus();
    };
    const word = element("span", { className: "joiner" }, ` ${joiner} `);
    if (joiner === "or") list.lastElementChild.append(word, button);
    else list.append(...(joiner ? [element("li", {}, word)] : []), element("li", {}, button));
  });
}

// A press on a button or a search result moves things, so a second click would hit something else.
export function ignoreSecondClicks() {
  let first = null;

  function isSecond(event) {
    if (first === null || event.detail === 0) return false;
    if (event.detail > 1) return true;
    // Some phones count every tap as the first.
    return matchMedia("(pointer: coarse)").matches
      && event.timeStamp - first.timeStamp < DOUBLE_TAP.milliseconds
      && Math.hypot(event.x - first.x, event.y - first.y) < DOUBLE_TAP.pixels;
  }

  for (const type of ["mousedown", "click"]) {
    document.addEventListener(type, (event) => {
      if (isSecond(event)) {
        event.preventDefault();
        event.stopPropagation();
      } else if (type === "click") {
        first = event.target.closest("button, [role=option]") ? event : null;
      }
    }, { capture: true });
  }
}
