// Shows whatever the address says. Every click is a change of address.
import { address, amendAddress, currentAddress } from "page/address";
import { byId, html, replaceContent } from "page/dom";
import { number } from "page/format";
import { showFold, shownFold } from "page/graph";
import { onKey } from "page/keyboard";
import { LISTS } from "page/lists";
import { plan } from "page/plan";
import { capitalised, firstFold, viewAt } from "page/views";

const [details, search, tabs] = ["details", "search", "tabs"].map(byId);
let steps = -1;

function tab(name, current) {
  const attributes = { href: address({ list: name }), "aria-current": name === current ? "page" : null };
  return html("a", attributes, capitalised(name), "\u00a0", html("small", {}, number(plan[name].length)));
}

/** For each entry of the history, how far its tables were shown and scrolled when it was left. */
const places = new Map();
const tableBodies = () => [...details.querySelectorAll("tbody")];

function show() {
  places.set(steps, { rows: tableBodies().map((body) => body.children.length), scroll: details.scrollTop });
  const place = history.state === steps ? null : places.get(history.state);
  // Each entry of the history knows how many of this page's lie before it.
  steps = history.state ?? steps + 1;
  history.replaceState(steps, "");
  const parts = currentAddress();
  const view = viewAt(parts);
  const hadFocus = details.parentElement.contains(document.activeElement);
  const back = steps ? html("button", { class: "plain", click: () => history.back() }, "← back") : null;
  if (search.value !== (parts.search ?? "")) search.value = parts.search ?? "";
  replaceContent(tabs, Object.keys(LISTS).filter((name) => plan[name].length).map((name) => tab(name, parts.list)));
  replaceContent(details, back, html("h2", {}, view.title), view.content);
  tableBodies().forEach((body, number) => body.extendTo(place?.rows[number] ?? 0));
  details.scrollTop = place?.scroll ?? 0;
  if (hadFocus) details.focus();
  showFold(view.fold ?? shownFold() ?? firstFold(), view);
}

search.oninput = () => {
  if ("search" in currentAddress()) amendAddress({ search: search.value });
  else history.pushState(null, "", address({ search: search.value }));
  show();
};
addEventListener("hashchange", show);
addEventListener("keydown", onKey);
document.title = byId("title").textContent = plan.title;
byId("headline").textContent = plan.headline;
show();
