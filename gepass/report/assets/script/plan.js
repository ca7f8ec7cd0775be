// The data of page_data.py, with its numbers turned into references.
// Every item has a `kind`, a `name`, and a `key` that is unique within its kind.
import { byId } from "page/dom";

const bytes = Uint8Array.from(atob(byId("plan").textContent), (letter) => letter.charCodeAt(0));
const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
export const plan = await new Response(unpacked).json();

const indexes = new Map();
export const find = (kind, key) => indexes.get(kind)?.get(key);
export const pick = (list, numbers) => numbers.map((number) => list[number]);

/** With the nodes of their bodies, at every depth. */
const withBodies = (nodes) =>
  nodes.flatMap((node) => (node.bodies ? [node, ...withBodies(node.bodies.flatMap((body) => body.nodes))] : node));

/** `seconds` is null if the profile has none of the nodes, and `isPartial` if it lacks some. */
export function timeOf(nodes) {
  const all = [...new Set(withBodies(nodes))];
  const timed = all.filter((node) => node.seconds !== null);
  const seconds = timed.length ? timed.reduce((sum, node) => sum + node.seconds, 0) : null;
  return { seconds, isPartial: timed.length < all.length };
}

/** Of the errors that the nodes add, in dB. Null if they add none. */
export function sqnrOf(nodes) {
  const noise = nodes.reduce((sum, { sqnr }) => sum + (sqnr === null ? 0 : 10 ** (-sqnr / 10)), 0);
  return noise ? -10 * Math.log10(noise) : null;
}

function register(kind, items, prepare) {
  const index = new Map();
  indexes.set(kind, index);
  items.forEach((item, place) => {
    item.name ??= `${kind} ${place + 1}`;
    item.kind = kind;
    item.place = place;
    item.key = index.has(item.name) ? `${item.name}#${place}` : item.name;
    index.set(item.key, item);
    prepare?.(item);
  });
}

register("engine", plan.engines, (engine) => (engine.kernels = []));
register("rule", plan.rules, (rule) => (rule.rewrites = []));
register("tensor", plan.tensors, (tensor) => (tensor.readers = []));
register("scope", plan.scopes, (scope) => {
  scope.nodes = pick(plan.nodes, scope.nodes);
  scope.kernels = [];
});
register("kernel", plan.kernels, (kernel) => {
  kernel.nodes = [];
  kernel.engine = find("engine", kernel.engine);
  kernel.engine.kernels.push(kernel);
  find("scope", kernel.scope)?.kernels.push(kernel);
});

const modules = new Map();
register("node", plan.nodes, (node) => {
  node.kernel = plan.kernels[node.kernel];
  node.kernel.nodes.push(node);
  node.inputs = pick(plan.tensors, node.inputs);
  node.outputs = pick(plan.tensors, node.outputs);
  node.after = pick(plan.nodes, node.after);
  for (const tensor of node.inputs) if (tensor.readers.at(-1) !== node) tensor.readers.push(node);
  for (const tensor of node.outputs) tensor.producer = node;
  for (const body of node.bodies ?? []) {
    Object.assign(body, { owner: node, nodes: pick(plan.nodes, body.nodes) });
    for (const inner of body.nodes) inner.body = body;
    for (const [own, outer] of body.returns) (plan.tensors[own].becomes ??= []).push(plan.tensors[outer]);
  }
  for (const other of node.after) (other.before ??= []).push(node);
  for (let name = node.module; name; name = name.slice(0, Math.max(0, name.lastIndexOf(".")))) {
    if (!modules.has(name)) modules.set(name, { name, nodes: [] });
    modules.get(name).nodes.push(node);
  }
});
register("module", (plan.modules = [...modules.values()]));
plan.seconds = timeOf(plan.nodes).seconds;
plan.hasErrors = sqnrOf(plan.nodes) !== null;
plan.precisions = [...new Set(plan.nodes.map((node) => node.precision))];
plan.isMixed = plan.precisions.some((precision) => precision && precision !== "float32");

// A body's result goes on to whoever reads its owner's.
const endsOf = (tensor) => (tensor.becomes ?? [])
  .flatMap((outer) => [...outer.readers, ...(outer.role === "output" ? [outer] : []), ...endsOf(outer)]);
for (const tensor of plan.tensors) {
  for (const to of tensor.producer ? endsOf(tensor) : []) {
    for (const end of [tensor.producer, to]) (end.returns ??= []).push({ from: tensor.producer, to, tensor });
  }
}

plan.events = plan.events.map(([after, before]) => ({ after: plan.nodes[after], before: plan.nodes[before] }));
register("event", plan.events, (event) => {
  for (const node of [event.after, event.before]) (node.events ??= []).push(event);
});
register("copy", plan.copies, (copy) => {
  copy.tensor = plan.tensors[copy.tensor];
  (copy.tensor.copies ??= []).push(copy);
});
register("fallback", plan.fallbacks, (fallback) => {
  fallback.engine = find("engine", fallback.engine);
  fallback.nodes = pick(plan.nodes, fallback.nodes);
});

/** By the name of a node that is no longer there, the rewrite that took it. */
export const rewriteOf = new Map();
register("rewrite", plan.rewrites, (rewrite) => {
  rewrite.rule = plan.rules[rewrite.rule];
  rewrite.rule.rewrites.push(rewrite);
  rewrite.nodes = pick(plan.nodes, rewrite.nodes);
  for (const [name] of rewrite.replaced) rewriteOf.set(name, rewrite);
});
