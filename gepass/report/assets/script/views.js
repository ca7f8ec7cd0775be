// From an address to a view: a `title` and `content` for the panel, and what the graph is to show.
import { amendAddress } from "page/address";
import { DETAILS, edgeDetails, foldDetails } from "page/details";
import { html, replaceContent } from "page/dom";
import { number } from "page/format";
import { foldAround, nodesOf, opsLevel, planLevel } from "page/levels";
import { isNamed, LISTS, listed, matching } from "page/lists";
import { pictureOf } from "page/picture";
import { find, plan } from "page/plan";
import { column, table } from "page/table";

const HELP = "Click a box to see why it is there, and a kernel again to see its ops. A stack of boxes opens at once. "
  + "Keys: / search, g graph, d details, arrows and Enter in the graph, Esc up, + − 0 zoom.";

export const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
export const firstFold = () => (plan.kernels.length === 1 ? opsLevel(plan.kernels[0]) : planLevel).root;

function overview(fold) {
  const messages = table(plan.diagnostics, [column("", null, (text) => html("pre", {}, text))]);
  return {
    title: "The plan",
    fold,
    content: [
      html("p", {}, HELP),
      plan.diagnostics.length ? messages : null,
      listed("Engines", "engines", plan.engines.filter((engine) => engine.kernels.length)),
      listed("Fallbacks", "fallbacks", plan.fallbacks),
      listed("Kernels", "kernels", plan.kernels, { sort: plan.seconds ? "-time" : "-nodes" }),
    ],
  };
}

function list({ list: name, filter = "", sort }) {
  const results = html("div", {});
  const onSort = (wanted) => amendAddress({ sort: (sort = wanted) });
  const refill = (query) => replaceContent(results, table(matching(name, query), LISTS[name].columns, { sort, onSort }));
  const input = ({ target }) => {
    amendAddress({ filter: target.value });
    refill(target.value);
  };
  refill(filter);
  const field = html("input", { type: "search", value: filter, placeholder: "Filter", "aria-label": "Filter", input });
  return { title: capitalised(name), content: [html("p", {}, LISTS[name].about), field, results] };
}

function search(query) {
  const found = Object.fromEntries(Object.keys(LISTS).map((name) => [name, matching(name, query)]));
  const order = ["engines", "rules", "scopes", "nodes", "kernels"];
  const exact = order.filter((name) => found[name].length && isNamed(found[name][0], query));
  const tables = [...new Set([...exact, ...order, ...Object.keys(LISTS)])]
    .map((name) => listed(`${capitalised(name)}: ${number(found[name].length)}`, name, found[name]));
  return {
    title: `Search: ${query}`,
    found: found.nodes.length ? found.nodes : nodesOf(found.kernels),
    content: tables.some(Boolean) ? tables : html("p", {}, "Nothing has all of these words."),
  };
}

const missing = (kind, key) => ({ title: `This plan has no ${kind} "${key}"`, content: [] });

export function viewAt(parts) {
  if (parts.search?.trim()) return search(parts.search);
  if (Object.hasOwn(LISTS, parts.list)) return list(parts);
  if ("ops" in parts || "fold" in parts) {
    const kernel = find("kernel", parts.ops);
    if (parts.ops && !kernel) return missing("kernel", parts.ops);
    const places = parts.fold ? parts.fold.split(".").map(Number) : [];
    const fold = (kernel ? opsLevel(kernel) : planLevel).root.descend(places);
    const edge = "edge" in parts && pictureOf(fold).edges[Number(parts.edge)];
    if (edge) return edgeDetails(fold, edge);
    return fold === planLevel.root ? overview(fold) : foldDetails(fold);
  }
  const kind = Object.keys(DETAILS).find((each) => each in parts);
  if (!kind) return overview(firstFold());
  const item = find(kind, parts[kind]);
  if (!item) return missing(kind, parts[kind]);
  const view = DETAILS[kind](item);
  return { item, fold: view.nodes?.length ? foldAround(view.nodes) : null, ...view };
}
