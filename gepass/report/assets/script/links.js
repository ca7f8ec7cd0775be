// Names as links, also inside the sentences that gepass wrote.
import { addressOf } from "page/address";
import { html } from "page/dom";
import { number } from "page/format";
import { find, rewriteOf } from "page/plan";

export const link = (item, text = item.name) => html("a", { href: addressOf(item) }, text);
export const linkTo = (kind, name) => (find(kind, name) ? link(find(kind, name)) : name);

/** The first few, and a button for the rest. A string is the name of a node that was rewritten. */
export function links(items, most = 4) {
  const one = (item) => (item.kind ? link(item) : rewriteOf.has(item) ? link(rewriteOf.get(item), item) : item);
  const shown = items.slice(0, most).map((item, place) => [place ? ", " : "", one(item)]);
  if (items.length <= most) return html("span", {}, shown);
  const click = () => span.replaceWith(links(items, most * 50));
  const span = html("span", {}, shown, " ",
    html("button", { class: "plain", click }, `and ${number(items.length - most)} more`));
  return span;
}

const among = (kinds, name) => kinds.map((kind) => find(kind, name)).find(Boolean);

function named(token, scope) {
  const inner = token.slice(1, -1);
  if (token[0] === "`") return among(["rule", "engine", "node"], inner);
  if (token[0] === '"') return among(inner === scope ? ["scope"] : ["node", "tensor", "scope"], inner) ?? rewriteOf.get(inner);
  // A bare word is taken for a node's or a module's name only if it cannot be an English one.
  return among(/[\d_./]/.test(token) ? ["kernel", "engine", "module", "node"] : ["engine"], token);
}

/** A scope may share its name with a node. Where the text speaks of one, `scope` is its name. */
export function prose(text, scope) {
  const whole = among(["engine", "rule", "module"], text);
  if (whole) return link(whole);
  const parts = text.split(/("[^"]*"|`[^`]*`|[^\s"`,;()]*[^\s"`,;():.])/);
  return parts.map((part, place) => {
    const item = place % 2 && named(part, scope);
    return item ? link(item, part) : part;
  });
}
