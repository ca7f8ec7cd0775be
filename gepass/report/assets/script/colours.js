// What the colour of a box stands for: its engine, stream or precision, its time, or its error.
import { addressOf } from "page/address";
import { html } from "page/dom";
import { decibels, duration, streamName, tally } from "page/format";
import { plan, sqnrOf, timeOf } from "page/plan";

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
    sharesOf: ({ nodes }) => tally(nodes.map((node) => categoryOf(node)))
      .map(([category, count]) => [colourOf(category), count / nodes.length]),
    legend: () => categories.map((category) => swatch(colourOf(category), ...describe(category))),
  };
}

const byEngine = byCategory(
  (node) => node.kernel.engine,
  plan.engines.filter((engine) => engine.kernels.length),
  (engine) => [engine.name, addressOf(engine)],
);
const byStream = byCategory(
  (node) => node.kernel.stream,
  [...new Set(plan.kernels.map((kernel) => kernel.stream))].sort((a, b) => a - b),
  (stream) => [streamName(stream)],
);

const byPrecision = byCategory((node) => node.precision, plan.precisions, (name) => [name ?? "no floats"]);

// The scale is that of the picture, so that the slowest box stands out at every depth.
const secondsOf = (box) => timeOf(box.nodes).seconds;
const slowest = (picture) => (picture.slowest ??= Math.max(0, ...picture.boxes.map(secondsOf)));
const UNKNOWN = "var(--line)";
const byTime = {
  sharesOf: (box, picture) => [[secondsOf(box) === null ? UNKNOWN : heat(secondsOf(box) / (slowest(picture) || 1)), 1]],
  legend: (picture) => [
    [0, 0.5, 1].map((share) => swatch(heat(share), duration(share * slowest(picture)))),
    timeOf(plan.nodes).isPartial ? swatch(UNKNOWN, "unknown") : null,
  ],
};

const [WORST_SQNR, BEST_SQNR] = [10, 60];
const errorColour = (sqnr) => heat(Math.max(0, Math.min(1, (BEST_SQNR - (sqnr ?? BEST_SQNR)) / (BEST_SQNR - WORST_SQNR))));
const byError = {
  sharesOf: ({ nodes }) => [[errorColour(sqnrOf(nodes)), 1]],
  legend: () => [BEST_SQNR, 35, WORST_SQNR].map((sqnr) => swatch(errorColour(sqnr), decibels(sqnr))),
};

/** The first is the one that the page opens with. */
export const colourings = {
  ...(plan.hasErrors && { error: byError }),
  ...(plan.seconds && { time: byTime }),
  engine: byEngine,
  ...(plan.isMixed && { precision: byPrecision }),
  ...(byStream.categories.length > 1 && { stream: byStream }),
};
