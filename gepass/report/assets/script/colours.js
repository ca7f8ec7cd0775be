// What the colour of a box stands for: its engine, its stream, or its share of the time.
import { addressOf } from "page/address";
import { html } from "page/dom";
import { duration, streamName, tally } from "page/format";
import { plan, secondsOf } from "page/plan";

const HUES = [210, 36, 130, 340, 265, 178, 62, 10];
const hue = (place) => `hsl(${HUES[place % HUES.length]} var(--saturation) var(--lightness))`;
const heat = (share) => `color-mix(in srgb, hsl(12 90% calc(var(--lightness) / 2 + 22%)) ${Math.round(100 * share)}%, var(--paper))`;
const swatch = (colour, text, href) =>
  html(href ? "a" : "span", { class: "swatch", style: `background: ${colour}`, href }, text);

/** `sharesOf` gives a box's colours, each with the part of the box that it takes. */
function byCategory(categoryOf, categories, describe) {
  const colourOf = (category) => hue(categories.indexOf(category));
  return {
    categories,
    sharesOf: ({ nodes }) => tally(nodes.map((node) => categoryOf(node.kernel)))
      .map(([category, count]) => [colourOf(category), count / nodes.length]),
    legend: () => categories.map((category) => swatch(colourOf(category), ...describe(category))),
  };
}

const byEngine = byCategory(
  (kernel) => kernel.engine,
  plan.engines.filter((engine) => engine.kernels.length),
  (engine) => [engine.name, addressOf(engine)],
);
const byStream = byCategory(
  (kernel) => kernel.stream,
  [...new Set(plan.kernels.map((kernel) => kernel.stream))].sort((a, b) => a - b),
  (stream) => [streamName(stream)],
);

// The scale is that of the picture, so that the slowest box stands out at every depth.
const slowest = (picture) => (picture.slowest ??= Math.max(0, ...picture.boxes.map((box) => secondsOf(box.nodes))));
const byTime = {
  sharesOf: (box, picture) => [[heat(secondsOf(box.nodes) / (slowest(picture) || 1)), 1]],
  legend: (picture) => [0, 0.5, 1].map((share) => swatch(heat(share), duration(share * slowest(picture)))),
};

/** The first is the one that the page opens with. */
export const colourings = {
  ...(plan.seconds && { time: byTime }),
  engine: byEngine,
  ...(byStream.categories.length > 1 && { stream: byStream }),
};
