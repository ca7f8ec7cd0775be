// The two graphs that can be drawn: the plan's kernels, and the nodes of one kernel.
import { address } from "page/address";
import { Fold } from "page/fold";
import { tally } from "page/format";
import { plan } from "page/plan";

export const nodesOf = (leaves) => leaves.flatMap((leaf) => leaf.nodes ?? leaf);

/** The dependencies of a node, both ways. The model's inputs and outputs are ends of their own. */
export function* linksOf(node) {
  for (const tensor of node.inputs) {
    const from = tensor.producer ?? (tensor.role === "input" ? tensor : null);
    if (from) yield { from, to: node, tensor };
  }
  for (const tensor of node.outputs) {
    for (const to of tensor.readers) yield { from: node, to, tensor };
    if (tensor.role === "output") yield { from: node, to: tensor, tensor };
  }
  yield* node.returns ?? [];
  for (const from of node.after) yield { from, to: node };
  for (const to of node.before ?? []) yield { from: node, to };
  for (const event of node.events ?? []) yield { from: event.after, to: event.before, event };
}

function sharedPath([first = [], ...others]) {
  const end = first.findIndex((part, depth) => others.some((path) => path[depth] !== part));
  return end < 0 ? first : first.slice(0, end);
}

const ownPath = (node) => (node.module ? node.module.split(".") : []);

/** Exporters leave some nodes without a module. Each is drawn with the nodes that read it. */
function assignPaths() {
  for (const node of plan.nodes.toReversed()) {
    node.path = ownPath(node);
    if (node.module || !plan.modules.length) continue;
    const readers = node.outputs.flatMap((tensor) => tensor.readers);
    node.path = sharedPath(readers.map((reader) => reader.path ?? []));
  }
}
assignPaths();

/** The innermost module that has most of the nodes. */
function mainPath(nodes) {
  if (nodes.length === 1) return nodes[0].path;
  for (const path = [], half = nodes.length / 2; ; ) {
    const [[part, count]] = tally(nodes.map((node) => node.path[path.length]));
    if (part === undefined || count < half) return path;
    nodes = nodes.filter((node) => node.path[path.length] === part);
    path.push(part);
  }
}

function level(name, leaves, traits) {
  traits.root = new Fold(traits, leaves, { name });
  return traits;
}

export const planLevel = level("Plan", plan.kernels, {
  noun: "kernel",
  leafOf: (item) => item.kernel ?? item,
  bodyOf: (kernel) => kernel.nodes.find((node) => node.body?.owner.kernel !== kernel).body,
  pathOf: (kernel) => (kernel.path ??= mainPath(kernel.nodes)),
  signatureOf: (kernel) => `${kernel.engine.name} ${kernel.nodes.map((node) => node.op)}`,
});

export function opsLevel(kernel) {
  return (kernel.level ??= level(kernel.name, kernel.nodes, {
    kernel,
    noun: "node",
    leafOf: (item) => item,
    bodyOf: (node) => node.body,
    pathOf: (node) => node.path,
    signatureOf: (node) => node.op,
  }));
}

export function foldAddress(fold) {
  const { kernel } = fold.level;
  const places = fold.lineage.slice(1).map((each) => each.place).join(".");
  return address({ ...(kernel && { ops: kernel.key }), ...((places || !kernel) && { fold: places }) });
}

/** The innermost fold that shows all of the nodes. */
export function foldAround(nodes) {
  const kernels = [...new Set(nodes.map((node) => node.kernel))];
  const inside = kernels.length === 1 && kernels[0].nodes.length > 1;
  return inside ? opsLevel(kernels[0]).root.around(nodes) : planLevel.root.around(kernels);
}
