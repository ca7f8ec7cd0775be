// Zooming and panning.
import { byId } from "page/dom";

const [canvas, graph] = [byId("canvas"), byId("graph")];
const MARGIN = 24;
const SMALLEST_READABLE = 0.75;
const STEP = 1.25;
let [width, height, scale] = [1, 1, 1];
let isZoomed = false; // A scale that the reader chose holds for every picture, until "Fit".

function rescale(wanted) {
  scale = Math.max(0.02, Math.min(3, wanted));
  graph.setAttribute("width", width * scale);
  graph.setAttribute("height", height * scale);
}

function middleOf(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return { x: x + width / 2, y: y + height / 2 };
}

function centre(element) {
  const [it, middle] = [middleOf(element), middleOf(canvas)];
  canvas.scrollBy(it.x - middle.x, it.y - middle.y);
}

/** A box that is in view stays where it is, so that a second click finds it. */
export function reveal(element) {
  const [box, view] = [element.getBoundingClientRect(), canvas.getBoundingClientRect()];
  if (box.top < view.top || box.bottom > view.bottom || box.left < view.left || box.right > view.right) centre(element);
}

export function frame(extent) {
  [width, height] = [extent.width + 2 * MARGIN, extent.height + 2 * MARGIN];
  graph.setAttribute("viewBox", `${-MARGIN} ${-MARGIN} ${width} ${height}`);
  const fitting = Math.min(1, canvas.clientWidth / width, canvas.clientHeight / height);
  rescale(isZoomed ? scale : Math.max(SMALLEST_READABLE, fitting));
  canvas.scrollTo(0, 0);
  const first = graph.querySelector(".box:not(.outside)");
  if (first) canvas.scrollBy(middleOf(first).x - middleOf(canvas).x, 0);
}

/** About the pointer if there is one, or else about the selection. */
function zoom(factor, pointer) {
  const fixed = pointer ?? middleOf(canvas);
  const [before, old] = [graph.getBoundingClientRect(), scale];
  rescale(scale * factor);
  isZoomed = true;
  const after = graph.getBoundingClientRect();
  const drift = (axis) => after[axis] + ((fixed[axis] - before[axis]) * scale) / old - fixed[axis];
  canvas.scrollBy(drift("x"), drift("y"));
  const chosen = graph.querySelector(".box.chosen");
  if (chosen) (pointer ? reveal : centre)(chosen);
}

export const zoomIn = () => zoom(STEP);
export const zoomOut = () => zoom(1 / STEP);

export function zoomToFit() {
  rescale(Math.min(1.5, canvas.clientWidth / width, canvas.clientHeight / height));
  isZoomed = false;
}

byId("zoom-in").onclick = zoomIn;
byId("zoom-out").onclick = zoomOut;
byId("zoom-fit").onclick = zoomToFit;
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 300), event);
}, { passive: false });
canvas.onpointerdown = (event) => {
  if (event.pointerType === "mouse" && !event.target.closest("a")) canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (canvas.hasPointerCapture(event.pointerId)) canvas.scrollBy(-event.movementX, -event.movementY);
};
