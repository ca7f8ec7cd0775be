"use strict";
// Names come from the model, so they reach the page only as text nodes.
const plan = JSON.parse(document.getElementById("plan").textContent);
const [graph, details, search, zoom] =
  ["graph", "details", "search", "zoom"].map((id) => document.getElementById(id));

const BOX = { width: 164, height: 40, gapX: 14, gapY: 22, perRow: 4, letters: 25 };
const COLOURS = ["#a8d1f7", "#ffd08a", "#b3e2b0", "#f6b8c8", "#d3c2f5", "#a5e4df", "#e6e09a", "#d6d6d6"];
const MOST_LISTED = 200;

function html(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS(graph.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const clipped = (text) => (text.length > BOX.letters ? `${text.slice(0, BOX.letters - 1)}…` : text);

// A kernel stands below all that it reads, and never above an earlier launch of its stream.
function layOut() {
  const streams = [...new Set(plan.kernels.map((kernel) => kernel.stream))].sort((a, b) => a - b);
  const lanes = new Map(streams.map((stream) => [stream, { stream, row: 0, filled: [], columns: 1 }]));
  for (const kernel of plan.kernels) {
    const lane = lanes.get(kernel.stream);
    for (const source of kernel.sources) {
      lane.row = Math.max(lane.row, (plan.kernels[source].row ?? -1) + 1);
    }
    if (lane.filled[lane.row] === BOX.perRow) lane.row += 1;
    kernel.row = lane.row;
    kernel.column = lane.filled[lane.row] ?? 0;
    lane.filled[lane.row] = kernel.column + 1;
    lane.columns = Math.max(lane.columns, kernel.column + 1);
  }
  const [stepX, stepY] = [BOX.width + BOX.gapX, BOX.height + BOX.gapY];
  const size = { width: 0, height: 0, lanes: [...lanes.values()] };
  for (const lane of size.lanes) {
    lane.x = size.width;
    lane.width = (lane.columns + 1) * stepX;
    size.width += lane.width;
    size.height = Math.max(size.height, (lane.row + 1) * stepY + BOX.gapY);
  }
  for (const kernel of plan.kernels) {
    const lane = lanes.get(kernel.stream);
    kernel.x = lane.x + lane.width / 2 + (kernel.column - (lane.filled[kernel.row] - 1) / 2) * stepX;
    kernel.y = BOX.gapY + kernel.row * stepY;
  }
  return size;
}

function drawEdge(source, target) {
  const [top, bottom] = [source.y + BOX.height, target.y];
  const rows = Math.abs(target.row - source.row);
  // An edge that skips rows bows out, so that the boxes between do not hide it.
  const bow = rows > 1 && Math.abs(target.x - source.x) < BOX.width ? Math.min(130 + 8 * rows, 220) : 0;
  const bend = (bottom - top) / (bow ? 8 : 2);
  const edge = svg("path", {
    class: source.memory === target.memory ? "edge" : "edge copy",
    d: `M${source.x} ${top}C${source.x + bow} ${top + bend} ${target.x + bow} ${bottom - bend} ${target.x} ${bottom}`,
  });
  source.edges.push(edge);
  target.edges.push(edge);
  return edge;
}

function drawKernel(kernel, colour) {
  const label = `${kernel.name} · ${counted(kernel.nodes.length, "node")}`;
  kernel.box = svg(
    "g",
    {
      class: kernel.scope === null ? "kernel" : "kernel super",
      transform: `translate(${kernel.x - BOX.width / 2} ${kernel.y})`,
      tabindex: 0,
      role: "button",
    },
    svg("title", {}, kernel.scope === null ? label : `${label}, scope ${kernel.scope}`),
    svg("rect", { width: BOX.width, height: BOX.height, rx: 6, fill: colour }),
    svg("text", { class: "name", x: 8, y: 17 }, clipped(label)),
    svg("text", { x: 8, y: 32 }, clipped(kernel.ops)),
  );
  const open = () => (kernel.nodes.length === 1 ? showNode(kernel.nodes[0]) : showKernel(kernel));
  kernel.box.onclick = open;
  kernel.box.onkeydown = (event) => event.key === "Enter" && open();
  return kernel.box;
}

function draw() {
  const size = layOut();
  const shares = new Map();
  for (const { engine, nodes } of plan.kernels) shares.set(engine, (shares.get(engine) ?? 0) + nodes.length);
  const engines = [...shares.keys()].sort();
  const colourOf = (engine) => COLOURS[engines.indexOf(engine) % COLOURS.length];
  document.getElementById("legend").append(...engines.map((engine) =>
    html("span", { style: `background: ${colourOf(engine)}` }, `${engine} · ${counted(shares.get(engine), "node")}`)));

  for (const lane of size.lanes) {
    graph.append(svg("rect", { class: "lane", x: lane.x + 4, width: lane.width - 8, height: size.height, rx: 8 }));
    lane.heading = html("div", {}, lane.stream < 0 ? "no stream" : `stream ${lane.stream}`);
    document.getElementById("lanes").append(lane.heading);
  }
  for (const kernel of plan.kernels) {
    for (const source of kernel.sources) graph.append(drawEdge(plan.kernels[source], kernel));
  }
  for (const kernel of plan.kernels) graph.append(drawKernel(kernel, colourOf(kernel.engine)));

  graph.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
  zoom.oninput = () => {
    graph.setAttribute("width", size.width * zoom.value);
    graph.setAttribute("height", size.height * zoom.value);
    for (const lane of size.lanes) lane.heading.style.width = `${lane.width * zoom.value}px`;
  };
  zoom.value = Math.max(0.6, Math.min(1, graph.parentElement.clientWidth / size.width - 0.05));
  zoom.oninput();
}

function sectionsOf(item) {
  const cell = (text) => html("td", { className: text.length > 18 ? "long" : "" }, text);
  return item.sections.flatMap(([title, rows, omitted]) => [
    html("h2", {}, title),
    html("table", {}, ...rows.map((row) => html("tr", {}, ...plan.rows[row].map(cell)))),
    omitted ? html("p", {}, `and ${omitted.toLocaleString("en")} more`) : "",
  ]);
}

function choices(title, items, describe, open) {
  if (!items.length) return [];
  const rows = items.slice(0, MOST_LISTED).map((item) =>
    html("div", { className: "choice" },
      html("button", { onclick: () => open(item) }, item.name), html("span", {}, describe(item))));
  const hidden = items.length - rows.length;
  return [html("h2", {}, title), ...rows, hidden ? html("p", {}, `and ${hidden} more: search to narrow them`) : ""];
}

const nodeChoices = (title, nodes) =>
  choices(title, nodes, (node) => `${node.op} · ${plan.kernels[node.kernel].name}`, showNode);
const ruleChoices = (title, rules) => choices(title, rules, (rule) => `${rule.applied} applied`, showRule);
const sourceOf = (rule) => [html("h2", {}, `${rule.name}, at ${rule.at}`), html("pre", {}, rule.source)];

function show(kernel, ...parts) {
  for (const element of graph.querySelectorAll(".chosen")) element.classList.remove("chosen");
  if (kernel) {
    for (const element of [kernel.box, ...kernel.edges]) element.classList.add("chosen");
    kernel.box.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  details.replaceChildren(...parts);
  details.scrollTop = 0;
}

const back = () => html("p", {}, html("button", { onclick: showSearch }, "← back"));

function showNode(node) {
  const kernel = plan.kernels[node.kernel];
  const sources = node.rules.flatMap((rule) => sourceOf(plan.rules[rule]));
  show(kernel, back(), ...sectionsOf(node), ...sources, ...sectionsOf(kernel));
}

function showKernel(kernel) {
  show(kernel, back(), ...sectionsOf(kernel), ...nodeChoices("Its nodes", kernel.nodes));
}

function showRule(rule) {
  show(null, back(), ...sourceOf(rule), ...sectionsOf(rule));
}

function showSearch() {
  const wanted = search.value.trim().toLowerCase();
  graph.classList.toggle("searching", wanted !== "");
  if (!wanted) {
    const help = "Click a kernel to see why it is there. Super kernels have a dark border; a dashed edge is a copy between memories.";
    const diagnostics = plan.diagnostics.map((text) => html("pre", {}, text));
    show(null, html("p", {}, help), ...diagnostics, ...ruleChoices("Rules", plan.rules));
    return;
  }
  const holds = (...texts) => texts.some((text) => text?.toLowerCase().includes(wanted));
  const nodes = plan.nodes.filter((node) => holds(node.name, node.op));
  const kernels = plan.kernels.filter((kernel) => holds(kernel.name, kernel.scope));
  const found = new Set([...kernels, ...nodes.map((node) => plan.kernels[node.kernel])]);
  for (const kernel of plan.kernels) kernel.box.classList.toggle("found", found.has(kernel));
  const parts = [
    ...ruleChoices("Rules", plan.rules.filter((rule) => holds(rule.name))),
    ...choices(counted(kernels.length, "kernel"), kernels, (kernel) => kernel.scope ?? kernel.ops, showKernel),
    ...nodeChoices(counted(nodes.length, "node"), nodes),
  ];
  show(null, ...(parts.length ? parts : [html("p", {}, "Nothing has that name.")]));
}

for (const kernel of plan.kernels) Object.assign(kernel, { nodes: [], edges: [] });
for (const node of plan.nodes) plan.kernels[node.kernel].nodes.push(node);
document.title = document.getElementById("title").textContent = plan.title;
draw();
search.oninput = showSearch;
showSearch();
