// Which edges a picture draws: those that show the order of its boxes, and not every one.
import { plan } from "page/plan";

const MOST_AT_A_BOX = 6;

/** Pairs of boxes that are joined only through nodes outside the picture. */
export function detours(boxOf) {
  const pairs = new Map();
  const reaching = new Map();
  for (const node of plan.nodes) {
    const box = boxOf(node);
    const sources = new Set();
    for (const { producer } of node.inputs) {
      if (!producer) continue;
      const direct = boxOf(producer);
      for (const source of direct ? (box ? [] : [direct]) : reaching.get(producer) ?? []) sources.add(source);
    }
    if (!box) reaching.set(node, sources);
    else for (const source of sources) pairs.set(source, (pairs.get(source) ?? new Set()).add(box));
  }
  return [...pairs].flatMap(([source, targets]) => [...targets].filter((box) => box !== source).map((box) => [source, box]));
}

/** Where a box has many edges, as a mask has to every layer, those that a longer path implies go. */
export function thinned(edges) {
  const [leaving, entering] = [Map.groupBy(edges, (edge) => edge.source), Map.groupBy(edges, (edge) => edge.target)];
  const kept = new Set(edges);

  function isImplied(edge) {
    const seen = new Set([edge.source]);
    for (const box of seen) {
      for (const other of leaving.get(box) ?? []) if (other !== edge && kept.has(other)) seen.add(other.target);
      if (seen.has(edge.target)) return true;
    }
    return false;
  }

  const isCrowded = ({ source, target }) => Math.max(leaving.get(source).length, entering.get(target).length) > MOST_AT_A_BOX;
  for (const edge of edges.filter((each) => each.isDetour)) if (isImplied(edge)) kept.delete(edge);
  for (const edge of [...kept].reverse()) if (!edge.events.size && isCrowded(edge) && isImplied(edge)) kept.delete(edge);
  return [...kept];
}
