// Building elements. Strings only ever become text nodes, so names and titles stay text.

export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);
export const card = (heading, ...children) =>
  el("section", { className: "card" }, heading && el("h2", {}, heading), ...children);
export const soft = (text) => el("p", { className: "soft" }, text);
export const button = (label, onclick, properties = {}) =>
  el("button", { type: "button", onclick, ...properties }, label);

const drawn = new WeakMap();

// Draws a part again only if what it shows has changed, and keeps the keyboard's place in it.
export function draw(id, facts, build) {
  const part = byId(id);
  const signature = JSON.stringify(facts);
  if (drawn.get(part) === signature) return;
  drawn.set(part, signature);
  const controls = () => [...part.querySelectorAll("button, input, summary")];
  const focused = controls().indexOf(document.activeElement);
  part.replaceChildren(...[build()].flat().filter(Boolean));
  controls()[focused]?.focus({ preventScroll: true });
}
