// The boxes and edges of one fold, placed by dagre.
import { layout } from "dagre";
import { detours, thinned } from "page/edges";
import { Fold, leavesOf } from "page/fold";
import { bodyText, counted, decibels, opMix, streamName, tally, timeText } from "page/format";
import { linksOf, nodesOf } from "page/levels";
import { plan, sqnrOf, timeOf } from "page/plan";

const MOST_OUTSIDE = 6;
const MANY_EDGES = 400;
const LETTERS = 36;
const severalStreams = plan.kernels.some((kernel) => kernel.stream !== plan.kernels[0].stream);

const clipped = (text) => (text.length > LETTERS ? `${text.slice(0, LETTERS - 1)}…` : text);
const tail = (text) => (text.length > LETTERS ? `…${text.slice(1 - LETTERS)}` : text);
const joined = (...parts) => parts.filter(Boolean).join(" · ");

function linesOf(item, nodes) {
  const time = joined(plan.seconds && timeText(timeOf(nodes)), decibels(sqnrOf(nodes)));
  if (item instanceof Fold) {
    const events = new Set(nodes.flatMap((node) => node.events ?? [])).size;
    const engines = item.level.kernel ? [] : tally(item.leaves.map((kernel) => kernel.engine.name));
    return [
      tail(item.repeats ? `${item.name} × ${item.repeats}` : item.name),
      joined(counted(item.leaves.length, item.level.noun), events && `⚑ ${events}`, time),
      engines.length > 1 ? engines.map(([name, count]) => `${count} ${name}`).join(", ") : opMix(nodes),
    ];
  }
  if (item.kind === "node") return [joined(item.op, plan.isMixed && item.precision, time), tail(item.module || item.name)];
  const stream = severalStreams && streamName(item.stream);
  if (nodes.length === 1) return [joined(nodes[0].op, time), joined(item.name, stream)];
  return [joined(item.name, time), joined(counted(nodes.length, "node"), stream), opMix(nodes)];
}

function outsideLine(item) {
  if (item.kind === "tensor") return `${item.role} ${item.name}`;
  return item.kind === "node" ? joined(item.op, item.kernel.name) : joined(item.name, opMix(item.nodes, 1));
}

function boxOf(item, lines, extra) {
  lines = lines.map(clipped);
  const width = 22 + Math.max(...lines.map((line, row) => line.length * (row || extra.outside ? 6.4 : 8.8)));
  return { item, lines, width, height: 11 + 15 * lines.length, nodes: [], ...extra };
}

/** What lies outside the fold is a small box above or below it; many of them share one. */
function outsideBoxes(ends, side) {
  const items = [...new Set(ends)];
  const own = items.length > MOST_OUTSIDE ? [] : items;
  const shared = boxOf(null, [`${side} ${items.length} others`], { outside: true });
  const boxes = new Map(own.map((item) => [item, boxOf(item, [outsideLine(item)], { outside: true })]));
  return (item) => boxes.get(item) ?? shared;
}

const NAME = /[a-z]\w*/gi;
const sizeNames = [...new Set(plan.tensors.flatMap(({ type }) => type.replace(/^[^[]*/, "").match(NAME) ?? []))];
const beginnings = new Map(tally(sizeNames.map((name) => name.slice(0, 3))));
const briefName = (name) => (name.length > 5 && beginnings.get(name.slice(0, 3)) === 1 ? name.slice(0, 3) : name);

/** `float32[bat×seq×384]`: on an edge, a long name gives its first letters, if no other has them. */
const briefType = ({ type }) =>
  type.replace(/\[.*\]/, (sizes) => sizes.replace(NAME, briefName).replaceAll(", ", "×"));

function labelOf({ tensors, events, copies }) {
  const [tensor] = tensors;
  const [event] = events;
  const carried = tensors.size > 1 ? counted(tensors.size, "tensor") : tensor && briefType(tensor);
  const mark = event && `⚑ ${events.size > 1 ? counted(events.size, "event") : event.name}`;
  return clipped(mark ?? joined(copies.size && "copy", carried));
}

function edgesOf(fold, boxes) {
  const { level, holders } = fold;
  const inside = (end) => boxes.get(holders.get(level.leafOf(end)));
  const links = [];
  for (const node of nodesOf(fold.leaves)) {
    for (const link of linksOf(node)) if (inside(link.from) !== inside(link.to)) links.push(link);
  }
  const ends = (end) => links.map((link) => link[end]).filter((item) => !inside(item)).map(level.leafOf);
  const [above, below] = [outsideBoxes(ends("from"), "from"), outsideBoxes(ends("to"), "to")];

  const edges = new Map();
  function between(source, target, extra) {
    if (!edges.has(source)) edges.set(source, new Map());
    if (!edges.get(source).has(target)) {
      edges.get(source).set(target, { source, target, tensors: new Set(), events: new Set(), copies: new Set(), ...extra });
    }
    return edges.get(source).get(target);
  }
  for (const { from, to, tensor, event } of links) {
    const edge = between(inside(from) ?? above(level.leafOf(from)), inside(to) ?? below(level.leafOf(to)));
    if (event) edge.events.add(event);
    if (tensor) edge.tensors.add(tensor);
    const copy = tensor?.copies?.find(({ target }) => target === (to.kernel?.engine.memory ?? "host"));
    if (copy) edge.copies.add(copy);
  }
  for (const [source, target] of detours(inside)) between(source, target, { isDetour: true });
  return thinned([...edges.values()].flatMap((targets) => [...targets.values()]));
}

/** A frame around the boxes of each body. */
function framesOf(boxes) {
  const frames = new Map();
  function frameOf(body) {
    if (body && !frames.has(body)) {
      const frame = { v: `frame ${frames.size}`, label: clipped(body.label) };
      frames.set(body, frame);
      frame.parent = frameOf(body.owner.body);
    }
    return frames.get(body)?.v;
  }
  for (const box of boxes) box.parent = frameOf(box.body);
  return [...frames.values()];
}

function bodyAround(level, item) {
  const [body, ...others] = new Set(leavesOf(item).map(level.bodyOf));
  return others.length ? undefined : body;
}

export const pictureOf = (fold) => (fold.picture ??= laidOut(fold));

function laidOut(fold) {
  const inner = new Map(fold.children.map((item) => {
    const nodes = nodesOf(leavesOf(item));
    const body = bodyAround(fold.level, item);
    const place = body && !fold.level.kernel ? [bodyText(body)] : [];
    return [item, boxOf(item, [...linesOf(item, nodes), ...place], { nodes, body })];
  }));
  const edges = edgesOf(fold, inner);
  const boxes = [...new Set([...inner.values(), ...edges.flatMap((edge) => [edge.source, edge.target])])];
  boxes.forEach((box, place) => (box.v = `box ${place}`));
  const said = new Set();
  for (const [place, edge] of edges.entries()) {
    // Labels take room, so a tensor that goes to many boxes has only one.
    const [only, other] = edge.tensors;
    const label = only && !other && !edge.events.size && !edge.copies.size && said.has(only) ? "" : labelOf(edge);
    if (!other) said.add(only);
    Object.assign(edge, { v: edge.source.v, w: edge.target.v, label, labeloffset: 4, fold, place });
    Object.assign(edge, { width: label.length * 5.6, height: label ? 12 : 0 });
  }
  const extent = { width: 0, height: 0 };
  const ranker = edges.length > MANY_EDGES ? "longest-path" : "network-simplex";
  const frames = framesOf(boxes);
  if (boxes.length) layout([...frames, ...boxes], edges, { nodesep: 18, edgesep: 10, ranksep: 24, ranker }, extent);
  return { boxes: boxes.sort((a, b) => a.y - b.y || a.x - b.x), frames, edges, extent };
}
