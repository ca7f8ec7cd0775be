// Numbers and lists as text.

export const number = (count) => count.toLocaleString("en");

export const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;

function scaled(value, units) {
  const step = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** step).toPrecision(3))} ${units[step]}`;
}

export const duration = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"]);
export const timeText = ({ seconds, isPartial }) =>
  (seconds === null ? "unknown" : `${isPartial ? "at least " : ""}${duration(seconds)}`);
export const decibels = (sqnr) => (sqnr === null ? "" : `${sqnr.toFixed(1)} dB`);
export const bodyText = ({ label, owner }) => `in the ${label} of ${owner.name}`;
export const size = (bytes) => (bytes === null ? "?" : scaled(bytes, ["B", "kB", "MB", "GB"]));
export const streamName = (stream) => (stream < 0 ? "no stream" : `stream ${stream}`);

/** Each value with its count, the commonest first. */
export function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

export function opMix(nodes, most = 3) {
  const ops = tally(nodes.map((node) => node.op));
  const parts = ops.slice(0, most).map(([op, count]) => (count > 1 ? `${number(count)} ${op}` : op));
  return parts.join(", ") + (ops.length > most ? ", …" : "");
}
