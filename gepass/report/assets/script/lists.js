// For each kind of item: its columns in a table, and the words that a search finds it by.
import { html } from "page/dom";
import { bodyText, decibels, opMix, size, streamName, timeText } from "page/format";
import { planLevel } from "page/levels";
import { link, links, linkTo, prose } from "page/links";
import { plan, sqnrOf, timeOf } from "page/plan";
import { column, table } from "page/table";

const linked = (title, itemOf = (item) => item) =>
  column(title, (item) => itemOf(item).name, (item) => link(itemOf(item)));
const nodeCount = column("nodes", (item) => item.nodes.length);
const ops = column("ops", (item) => opMix(item.nodes));
const nodesIn = (item) => item.nodes ?? [item];
const time = [
  plan.seconds && column("time", (item) => timeOf(nodesIn(item)).seconds ?? -1, (item) => timeText(timeOf(nodesIn(item)))),
  plan.hasErrors && column("SQNR", (item) => -(sqnrOf(nodesIn(item)) ?? 1000), (item) => decibels(sqnrOf(nodesIn(item)))),
].filter(Boolean);
const bodyOf = (kernel) => {
  const body = planLevel.bodyOf(kernel);
  return body ? bodyText(body) : "";
};
const ifAny = (test, each) => (plan.kernels.some(test) ? [each] : []);
const eventEnd = (title, end) => column(title, (event) => event[end].name, (event) =>
  [link(event[end]), " in ", link(event[end].kernel), `, ${streamName(event[end].kernel.stream)}`]);
const kernelWords = (kernel) => [kernel.name, kernel.engine.name, kernel.scope, `stream:${kernel.stream}`];
const nodeWords = (node) => [node.name, node.op, node.module, node.precision];

export const LISTS = {
  kernels: {
    columns: [
      linked("kernel"),
      linked("engine", (kernel) => kernel.engine),
      ...ifAny((kernel) => kernel.stream, column("stream", (kernel) => kernel.stream)),
      nodeCount,
      ...time,
      ...ifAny((kernel) => kernel.scope, column("scope", (k) => k.scope ?? "", (k) => linkTo("scope", k.scope))),
      ops,
      ...ifAny(bodyOf, column("runs", bodyOf)),
    ],
    words: (kernel) => [...kernelWords(kernel), ...new Set(kernel.nodes.flatMap((node) => [node.op, node.module]))],
  },
  nodes: {
    columns: [
      linked("node"),
      column("op", (node) => node.op),
      ...(plan.modules.length ? [column("module", (node) => node.module, (node) => linkTo("module", node.module))] : []),
      ...(plan.isMixed ? [column("precision", (node) => node.precision ?? "")] : []),
      linked("kernel", (node) => node.kernel),
      ...time,
    ],
    words: (node) => [...nodeWords(node), ...kernelWords(node.kernel)],
  },
  engines: {
    columns: [linked("engine"), column("cost", (e) => e.cost), column("memory", (e) => e.memory), column("has", (e) => e.summary)],
  },
  fallbacks: {
    about: "The nodes that a cheaper engine refused, or was not allowed to take.",
    columns: [
      column("nodes", (item) => item.nodes.length, (item) => link(item, opMix(item.nodes))),
      linked("on", (item) => item.engine),
      column("why", (item) => item.reason, (item) => prose(item.reason)),
      ...time,
    ],
    words: (item) => [item.engine.name, item.reason, opMix(item.nodes, Infinity)],
  },
  rules: { columns: [linked("rule"), column("applied", (rule) => rule.applied), column("at", (rule) => rule.at)] },
  scopes: {
    columns: [linked("scope"), nodeCount, column("pieces", (s) => s.kernels.length), column("cuts", (s) => s.cuts.length), ...time],
  },
  events: {
    about: "An event makes one stream wait for another.",
    columns: [linked("event"), eventEnd("sent after", "after"), eventEnd("awaited before", "before")],
    words: ({ name, after, before }) => [name, after.name, before.name, after.kernel.name, before.kernel.name],
  },
  copies: {
    about: "Tensors that go from one memory to another in every run, the model's inputs and outputs among them.",
    columns: [
      linked("tensor", (copy) => copy.tensor),
      column("route", (copy) => `${copy.source} → ${copy.target}`),
      column("type", (copy) => copy.tensor.type),
      column("size", (copy) => copy.bytes ?? -1, (copy) => size(copy.bytes)),
    ],
    words: (copy) => ["copy", copy.tensor.name, copy.source, copy.target],
  },
  rewrites: {
    columns: [
      column("of", (each) => each.replaced[0][0], (each) => link(each, each.replaced.map(([name]) => name).join(", "))),
      linked("rule", (each) => each.rule),
      column("became", (each) => opMix(each.nodes) || "no node"),
    ],
    words: (each) => [each.rule.name, ...each.replaced.flat()],
  },
  modules: { columns: [linked("module"), nodeCount, ...time] },
  tensors: {
    columns: [
      linked("tensor"),
      column("type", (tensor) => tensor.type),
      column("from", (t) => t.producer?.name ?? t.role, (t) => (t.producer ? link(t.producer) : t.role)),
      column("to", (tensor) => tensor.readers.length, (tensor) => links(tensor.readers, 1)),
    ],
    words: (tensor) => [tensor.name, tensor.type],
  },
};

/** A number is found only whole: `3` is not in `13`. */
function patternOf(...words) {
  const source = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("[._/]");
  return new RegExp(`${/^\d/.test(words[0]) ? "(?<!\\d)" : ""}${source}${/\d$/.test(words.at(-1)) ? "(?!\\d)" : ""}`);
}

/** The items with every word of the query. First come those in which its words are neighbours too. */
export function matching(name, query) {
  const wanted = query.toLowerCase().split(/\s+/).filter(Boolean);
  const each = wanted.map((word) => patternOf(word));
  const pairs = wanted.slice(1).flatMap((word, at) => [patternOf(wanted[at], word), patternOf(`${wanted[at]}s`, word)]);
  const { words = (item) => [item.name] } = LISTS[name];
  const found = plan[name].filter((item) => each.every((pattern) => pattern.test(item.words ??= words(item).join(" ").toLowerCase())));
  const fit = (item) => pairs.filter((pattern) => pattern.test(item.words)).length
    + wanted.includes(item.op?.toLowerCase()) + 100 * isNamed(item, query);
  return found.map((item) => [fit(item), item]).sort(([a], [b]) => b - a).map(([, item]) => item);
}

export const isNamed = (item, query) => item.name.toLowerCase() === query.trim().toLowerCase();

/** A titled table, or nothing if there are no items. */
export const listed = (title, name, items, settings) =>
  (items.length ? [html("h3", {}, title), table(items, LISTS[name].columns, settings)] : null);
