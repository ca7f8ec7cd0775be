// A picture as SVG. Each box and edge keeps its `element`.
import { addressOf } from "page/address";
import { svg } from "page/dom";
import { Fold } from "page/fold";
import { foldAddress } from "page/levels";

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");

export const boxAddress = ({ item }) => item && (item instanceof Fold ? foldAddress(item) : addressOf(item));

export function drawBox(box, shares) {
  const { item, width, height, outside } = box;
  const folded = item instanceof Fold;
  const rect = (attributes) => svg("rect", { width, height, rx: outside ? 13 : 5, ...attributes });
  const fill = `fill: ${shares[0]?.[0] ?? "var(--ground)"}`;
  let x = 0;
  const bands = shares.map(([colour, share]) => {
    const band = rect({ x, width: width * share, rx: 3, style: `fill: ${colour}; stroke: none` });
    x += width * share;
    return band;
  });
  box.element = svg(
    item ? "a" : "g",
    {
      class: classes({ box: true, [item?.kind]: item && !outside, outside, super: item?.scope != null }),
      transform: `translate(${box.x - width / 2} ${box.y - height / 2})`,
      href: boxAddress(box),
    },
    item && svg("title", {}, item.name),
    (item?.repeats ? [8, 4] : folded ? [4] : []).map((shift) => rect({ x: shift, y: shift, style: fill })),
    rect({ class: "fill", style: fill }),
    bands.length > 1 ? bands : null,
    rect({ class: "face", fill: "none" }),
    box.lines.map((line, row) => svg("text", { class: row || outside ? null : "heading", x: 10, y: 17 + 15 * row }, line)),
  );
  return box.element;
}

export const drawFrame = ({ x, y, width, height, label }) => svg(
  "g",
  { class: "frame", transform: `translate(${x - width / 2} ${y - height / 2})` },
  svg("rect", { width, height, rx: 8 }),
  svg("text", { x: 6, y: -3 }, label),
);

function curve(points) {
  const corners = points.slice(1, -1).map((point, place) => {
    const next = points[place + 2];
    return `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  });
  return `M${points[0].x} ${points[0].y}${corners.join("")}L${points.at(-1).x} ${points.at(-1).y}`;
}

function labelAddress({ events, tensors, fold, place }) {
  if (events.size > 1) return "#list=events";
  const [only, other] = events.size ? events : tensors;
  return other ? `${foldAddress(fold)}&edge=${place}` : addressOf(only);
}

export function drawEdge(edge) {
  const [before, end] = edge.points.slice(-2);
  const angle = (Math.atan2(end.y - before.y, end.x - before.x) * 180) / Math.PI;
  const names = [...edge.events, ...edge.tensors].slice(0, 20).map((item) => `${item.name} ${item.type ?? ""}`);
  edge.element = svg(
    "g",
    { class: classes({ edge: true, copy: edge.copies.size, event: edge.events.size, detour: edge.isDetour }) },
    svg("title", {}, names.join("\n")),
    svg("path", { class: "line", d: curve(edge.points) }),
    svg("path", { class: "head", d: "M0 0l-7 -3v6z", transform: `translate(${end.x} ${end.y}) rotate(${angle})` }),
    edge.label
      ? svg("a", { href: labelAddress(edge), tabindex: -1 }, svg("text", { x: edge.x, y: edge.y + 3 }, edge.label))
      : null,
  );
  return edge.element;
}
