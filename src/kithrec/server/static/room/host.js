// The host's page: the shortlist, who is coming, everyone's links, and the filters.
import { button, byId, card, draw, el, soft } from "./dom.js";
import { showFilters } from "./filters.js";
import { ask, change, complain, follow, inWords } from "./link.js";
import { earlier, shortlist, whyEmpty, winner } from "./parts.js";

const isLocal = ["127.0.0.1", "localhost", "[::1]"].includes(location.hostname);

// One code at a time, so that nobody scans another's from across the table.
async function invite(person, name) {
  const dialog = byId("invitation");
  try {
    const invitations = await ask("invitations", { origin: location.origin });
    const { link, qr } = invitations.find((one) => one.person === person);
    const renew = async () => {
      await change("revoke", { person }, true);
      await invite(person, name);
    };
    dialog.replaceChildren(
      el("h2", {}, person ? `For ${name} only` : "For guests"),
      el("img", { src: qr, alt: "The link as a QR code" }),
      el("a", { href: link, target: "_blank" }, link),
      soft(
        isLocal
          ? "This link works only on this computer. For phones, start the club with --lan."
          : "Scan it with a phone on this network, or send the link.",
      ),
      el(
        "div",
        { className: "row" },
        button("Done", () => dialog.close(), { className: "primary", autofocus: true }),
        button("Replace this link", renew),
      ),
    );
    if (!dialog.open) dialog.showModal();
  } catch (error) {
    complain(inWords(error));
  }
}

function people(view) {
  const row = ({ person, name, is_guest, is_coming, has_voted }) => {
    const status = is_coming ? (has_voted ? "has voted" : "coming") : is_coming === null ? "" : "not coming";
    const box = el("input", {
      type: "checkbox",
      checked: Boolean(is_coming),
      disabled: !view.is_open,
      onchange: () => change("coming", { person, is_coming: box.checked }, true),
    });
    const note = el("span", { className: "soft" }, [is_guest && "guest", status].filter(Boolean).join(", "));
    const action = is_guest
      ? button("Remove", () => change("revoke", { person }), { "aria-label": `Remove ${name}` })
      : button("Link", () => invite(person, name), { "aria-label": `Link for ${name}` });
    return el("li", {}, el("label", { className: "check" }, box, el("span", {}, name, " ", note)), action);
  };
  return card(
    "Who is coming",
    el("ul", { className: "plain people" }, view.people.map(row)),
    button("Link for guests", () => invite(null), { className: "wide" }),
  );
}

function evening(view) {
  if (!view.is_open) {
    const next = button("Start the next evening", () => change("next"), { className: "primary" });
    const buttons = el("div", { className: "row" }, next, button("Reopen the vote", () => change("reopen")));
    return [winner(view, soft("Members can rate it on their phones afterwards.")), buttons, earlier(view)];
  }
  if (view.shortlist.length === 0) {
    const first = "Show each member their link, or tick who is here.";
    const isEmpty = !view.people.some((person) => person.is_coming);
    return [card(null, el("p", {}, whyEmpty(view)), isEmpty && soft(first)), earlier(view)];
  }
  const coming = view.people.filter((person) => person.is_coming);
  const voted = coming.filter((person) => person.has_voted).length;
  return [
    shortlist(view),
    soft(`${voted} of ${coming.length} have voted. A tie goes to the one that you should enjoy most.`),
    button("Close the vote", () => change("close"), { className: "primary wide" }),
    earlier(view),
  ];
}

follow((view) => {
  byId("greeting").textContent = "This is the host’s page. To vote, open your own link.";
  draw("evening", view, () => evening(view));
  draw("people", [view.people, view.is_open], () => people(view));
  showFilters(view);
});
