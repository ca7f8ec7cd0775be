// The view of one item of each kind: its `title`, its `content`, and the `nodes` that stand for it.
import { html } from "page/dom";
import { bodyText, counted, decibels, streamName, timeText } from "page/format";
import { foldAddress, nodesOf, opsLevel, planLevel } from "page/levels";
import { link, links, linkTo, prose } from "page/links";
import { listed } from "page/lists";
import { pick, plan, sqnrOf, timeOf } from "page/plan";
import { column, table } from "page/table";

const heading = (title) => html("h3", {}, title);
const plain = (rows) => table(rows, rows[0].map((_, place) => column("", null, (row) => row[place])));
const sourceOf = (rule) => [heading([link(rule), `, at ${rule.at}`]), html("pre", {}, rule.source)];
const nodeNamed = (each) => plan.nodes[each] ?? each;

function sectionsOf(item) {
  return pick(plan.sections, item.sections).map(([title, header, numbers]) => {
    const rows = pick(plan.rows, numbers);
    const width = rows.reduce((most, row) => Math.max(most, row.length), 0);
    const columns = Array.from({ length: width }, (_, place) => {
      const text = (row) => row[place] ?? "";
      const isLabel = !title && !place;
      return column(header[place] ?? "", text, (row) => (isLabel ? text(row) : prose(text(row), title ? null : item.scope)));
    });
    return [title ? heading(prose(title)) : null, table(rows, columns)];
  });
}

function measured(nodes) {
  const [time, sqnr] = [timeOf(nodes), sqnrOf(nodes)];
  const share = `${timeText(time)}, ${((100 * time.seconds) / plan.seconds).toFixed(1)}% of the profile`;
  const lack = time.seconds === null ? "Its time is unknown" : share;
  const warning = plan.diagnostics.find((text) => text.includes("has no time for"));
  return [
    plan.seconds ? html("p", {}, time.isPartial ? `${lack}: the profile lacks nodes.` : share) : null,
    plan.seconds && time.isPartial && warning ? html("pre", {}, warning) : null,
    sqnr === null ? null : html("p", {}, `The error that it adds by itself has an SQNR of ${decibels(sqnr)}.`),
  ];
}

function bodiesOf(owner) {
  return (owner.bodies ?? []).map((body) => {
    const kernels = [...new Set(body.nodes.map((node) => node.kernel))].filter((each) => each !== owner.kernel);
    const title = `What runs ${bodyText(body)}`;
    return kernels.length ? listed(title, "kernels", kernels) : listed(title, "nodes", body.nodes);
  });
}

/** The tensors and events that cross the border of some nodes. */
function borderOf(nodes) {
  const inside = new Set(nodes);
  const inputs = [...new Set(nodes.flatMap((node) => node.inputs))].filter((t) => !inside.has(t.producer));
  const outputs = nodes.flatMap((node) => node.outputs)
    .filter((tensor) => tensor.role === "output" || tensor.readers.some((reader) => !inside.has(reader)));
  const isWeight = (tensor) => nodes.length > 1 && tensor.role === "constant";
  return [
    listed("Reads", "tensors", inputs.filter((tensor) => !isWeight(tensor))),
    listed("Makes", "tensors", outputs),
    listed("Events", "events", [...new Set(nodes.flatMap((node) => node.events ?? []))]),
  ];
}

const nodeContent = (node) => [sectionsOf(node).toSpliced(1, 0, bodiesOf(node)), pick(plan.rules, node.rules).map(sourceOf)];

function kernel(item) {
  const { nodes } = item;
  const where = ["On ", link(item.engine), `, ${streamName(item.stream)}. `];
  const open = html("a", { href: foldAddress(opsLevel(item).root) }, "Open its graph of ops");
  const [only] = nodes;
  const inside = nodes.length === 1
    ? [heading(["Node ", link(only), ` (${only.op})`]), nodeContent(only)]
    : listed("Its nodes", "nodes", nodes);
  return {
    title: `Kernel ${item.name}: ${counted(nodes.length, "node")}`,
    nodes,
    fold: planLevel.root.around([item]),
    content: [
      html("p", {}, where, open),
      measured(nodes),
      nodes.length === 1 ? [inside, heading("The kernel"), sectionsOf(item)] : [sectionsOf(item), inside],
      borderOf(nodes),
    ],
  };
}

function node(item) {
  const content = [measured([item]), nodeContent(item), borderOf([item])];
  return { title: `Node "${item.name}" (${item.op})`, nodes: [item], content };
}

function tensor(item) {
  const ends = item.producer ? [item.producer] : [];
  return {
    title: `Tensor "${item.name}"`,
    nodes: [...ends, ...item.readers],
    content: [
      html("p", {}, [item.type, item.role].filter(Boolean).join(", ")),
      listed("Made by", "nodes", ends),
      listed("Read by", "nodes", item.readers),
      listed("Copies", "copies", item.copies ?? []),
    ],
  };
}

function event(item) {
  const ends = [item.after, item.before];
  const rows = ends.map((end, place) =>
    [["sent after", "awaited before"][place], link(end), link(end.kernel), streamName(end.kernel.stream)]);
  return { title: `Event ${item.place + 1}`, nodes: ends, content: plain(rows) };
}

function rule(item) {
  const columns = [
    column("nodes", ([bound]) => nodeNamed(bound[0])?.name ?? "", ([bound]) => (bound.length ? links(bound.map(nodeNamed)) : "the graph")),
    column("outcome", ([, outcome]) => outcome, ([, outcome]) => prose(outcome)),
  ];
  const made = item.rewrites.flatMap((each) => each.nodes);
  const found = [...item.matches.flatMap(([bound]) => bound.map(nodeNamed)), ...made];
  return {
    title: `Rule ${item.name}`,
    found: found.length ? found : null,
    content: [
      html("pre", {}, item.source), sectionsOf(item), listed("What it made", "rewrites", item.rewrites),
      heading("Matches"), table(item.matches, columns),
    ],
  };
}

function scope(item) {
  const columns = [
    column("", null, ([at]) => links(at.map(nodeNamed))),
    column("", null, ([, why, path]) => [prose(why), path.length > 2 ? [", by way of ", links(pick(plan.nodes, path))] : null]),
  ];
  return {
    title: `Scope "${item.name}": ${counted(item.nodes.length, "node")}`,
    nodes: item.nodes,
    content: [
      measured(item.nodes), sectionsOf(item), listed("Pieces", "kernels", item.kernels),
      heading("Cuts"), table(item.cuts, columns), listed("Its nodes", "nodes", item.nodes),
    ],
  };
}

function rewrite(item) {
  const rows = item.replaced.map(([name, op]) => ["was", `"${name}" (${op})`]);
  if (item.function) rows.push(["largest difference", item.difference ?? "unchecked"]);
  return {
    title: item.function ? `Replaced by ${item.function.name}` : "Expanded",
    nodes: item.nodes,
    content: [
      plain(rows), listed("It became", "nodes", item.nodes), sourceOf(item.rule),
      item.function && html("pre", {}, item.function.source),
    ],
  };
}

function engine(item) {
  return {
    title: `Engine ${item.name}: ${item.summary}`,
    found: nodesOf(item.kernels),
    content: [
      sectionsOf(item),
      listed("What came to it, and why", "fallbacks", plan.fallbacks.filter((each) => each.engine === item)),
      listed("Its kernels", "kernels", item.kernels),
    ],
  };
}

function fallback({ nodes, engine, reason }) {
  return {
    title: `${counted(nodes.length, "node")} on ${engine.name}`,
    nodes,
    content: [html("p", {}, prose(reason)), measured(nodes), listed("Nodes", "nodes", nodes)],
  };
}

function module({ name, nodes }) {
  const kernels = [...new Set(nodes.map((each) => each.kernel))];
  return {
    title: `Module ${name}: ${counted(nodes.length, "node")}`,
    nodes,
    content: [measured(nodes), listed("Kernels", "kernels", kernels), listed("Nodes", "nodes", nodes), borderOf(nodes)],
  };
}

export const DETAILS = { kernel, node, tensor, event, rule, scope, rewrite, engine, fallback, module };

export function edgeDetails(fold, { tensors }) {
  const title = `${counted(tensors.size, "tensor")} on this edge`;
  return { title, fold, item: [...tensors][0], content: listed("Tensors", "tensors", [...tensors]) };
}

export function foldDetails(fold) {
  const { leaves, level } = fold;
  if (level.kernel && !fold.parent) return { ...kernel(level.kernel), nodes: [], fold };
  const nodes = nodesOf(leaves);
  return {
    title: [fold.module ? linkTo("module", fold.module) : fold.name, `: ${counted(leaves.length, level.noun)}`],
    fold,
    content: [measured(nodes), listed("Inside", `${level.noun}s`, leaves), borderOf(nodes)],
  };
}
