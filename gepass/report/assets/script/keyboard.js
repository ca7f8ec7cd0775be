// Shortcuts. Tab and Enter are the browser's own, since every box and name is a link.
import { byId } from "page/dom";
import { shownPicture, upAddress } from "page/graph";
import { zoomIn, zoomOut, zoomToFit } from "page/viewport";

const SHORTCUTS = {
  "/": () => byId("search").select(),
  g: () => (document.querySelector(".box.chosen") ?? document.querySelector("a.box"))?.focus(),
  d: () => byId("details").focus(),
  "+": zoomIn,
  "=": zoomIn,
  "-": zoomOut,
  0: zoomToFit,
  Escape: () => (location.hash = upAddress()),
};

/** Up and down follow an edge; left and right go through the boxes in reading order. */
function neighbour(box, key) {
  const { boxes, edges } = shownPicture();
  const along = (near, far) => edges.filter((edge) => edge[near] === box).map((edge) => edge[far])
    .sort((a, b) => Math.hypot(a.x - box.x, a.y - box.y) - Math.hypot(b.x - box.x, b.y - box.y));
  const place = boxes.indexOf(box);
  const candidates = {
    ArrowDown: along("source", "target"),
    ArrowUp: along("target", "source"),
    ArrowRight: boxes.slice(place + 1),
    ArrowLeft: boxes.slice(0, place).reverse(),
  };
  return candidates[key]?.find((other) => other.item);
}

export function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, select")) {
    if (key === "Enter" && target.id === "search") document.querySelector("#details td a")?.click();
    if (key === "Escape" || (key === "Enter" && target.id === "search")) byId("details").focus();
    return;
  }
  const box = shownPicture().boxes.find(({ element }) => element === target);
  const next = box && neighbour(box, key);
  const action = next ? () => next.element.focus() : SHORTCUTS[key];
  if (!action) return;
  event.preventDefault();
  action();
}
