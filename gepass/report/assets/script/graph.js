// The graph pane: the fold on show, the way up from it, and what is marked in it.
import { addressOf } from "page/address";
import { colourings } from "page/colours";
import { byId, html, replaceContent } from "page/dom";
import { boxAddress, drawBox, drawEdge, drawFrame } from "page/drawing";
import { foldAddress, opsLevel, planLevel } from "page/levels";
import { pictureOf } from "page/picture";
import { frame, reveal } from "page/viewport";

const [graph, colouring] = [byId("graph"), byId("colouring")];
const KEY = "stacked: folded · dark border: super kernel · dashed: copy · dotted: by way of other nodes · ⚑ event";
let shown, marks;

export const shownFold = () => shown;
export const shownPicture = () => pictureOf(shown);

function trailOf(fold) {
  const { kernel } = fold.level;
  return [...(kernel ? planLevel.root.around([kernel]).lineage : []), ...fold.lineage];
}

/** One level up, with the kernel selected if this leaves one. */
export function upAddress() {
  const { parent, level } = shown;
  return parent || !level.kernel ? foldAddress(parent ?? shown) : addressOf(level.kernel);
}

function draw() {
  const picture = shownPicture();
  const { sharesOf, legend } = colourings[colouring.value];
  const boxes = picture.boxes.map((box) => drawBox(box, box.outside ? [] : sharesOf(box, picture)));
  replaceContent(graph, picture.frames.map(drawFrame), picture.edges.map(drawEdge), boxes);
  replaceContent(byId("legend"), legend(picture), html("span", { class: "key" }, KEY));
  replaceContent(byId("trail"), trailOf(shown).map((fold) => html("a", { href: foldAddress(fold) }, fold.name)));
  byId("trail").scrollLeft = byId("trail").scrollWidth;
}

function mark() {
  const { boxes, edges } = shownPicture();
  const [chosen, found] = [new Set(marks.nodes), new Set(marks.found)];
  const picked = new Set(boxes.filter((box) => box.nodes.some((node) => chosen.has(node))));
  graph.classList.toggle("searching", Boolean(marks.found));
  for (const box of boxes) {
    box.element.classList.toggle("chosen", picked.has(box));
    box.element.classList.toggle("found", box.nodes.some((node) => found.has(node)));
    // A second click on a selected kernel opens it.
    const opens = box.item === marks.item && box.item?.kind === "kernel" && !box.outside;
    if (box.item) box.element.setAttribute("href", opens ? foldAddress(opsLevel(box.item).root) : boxAddress(box));
  }
  const carries = (edge) => [edge.events, edge.tensors, edge.copies].some((items) => items.has(marks.item));
  const touches = (edge) => picked.size === 1 && (picked.has(edge.source) || picked.has(edge.target));
  const test = edges.some(carries) ? carries : touches;
  for (const edge of edges) edge.element.classList.toggle("chosen", test(edge));
  return [...picked];
}

/** `marked` has the selected `item`, the `nodes` that stand for it, and those `found` by a search. */
export function showFold(fold, marked) {
  const hadFocus = graph.contains(document.activeElement);
  marks = marked;
  if (fold !== shown) {
    shown = fold;
    draw();
    frame(shownPicture().extent);
  }
  const picked = mark();
  for (const box of [picked.at(-1), picked[0]]) if (box) reveal(box.element);
  if (hadFocus) (picked[0]?.element ?? graph.querySelector(".box:not(.outside)"))?.focus();
}

replaceContent(colouring, Object.keys(colourings).map((name) => html("option", {}, name)));
colouring.onchange = () => {
  draw();
  mark();
};
