// Folds a long list of leaves (kernels or nodes) into a tree whose every level fits in a picture:
// by module, then by repeated sequences, and at last into runs in the order of launch.

const FEW = 40;
const MOST = 120;
const LONGEST_PERIOD = 100;

export class Fold {
  kind = "fold";
  #children;

  /** `depth` parts of the leaves' module paths are used up. `parts` are children that are known. */
  constructor(level, leaves, { name, depth = 0, repeats = 0, parts }) {
    Object.assign(this, { level, leaves, name, depth, repeats, parts });
  }

  get children() {
    if (!this.#children) {
      this.#children = this.parts ? inRuns(this, this.parts) : divided(this);
      this.#children.forEach((child, place) => {
        if (child instanceof Fold) Object.assign(child, { parent: this, place });
      });
    }
    return this.#children;
  }

  /** The child that is, or holds, each leaf. */
  get holders() {
    return (this.holderOf ??= new Map(
      this.children.flatMap((child) => leavesOf(child).map((leaf) => [leaf, child])),
    ));
  }

  get lineage() {
    return [...(this.parent?.lineage ?? []), this];
  }

  /** The innermost fold that holds all of `leaves`. */
  around(leaves) {
    const holders = new Set(leaves.map((leaf) => this.holders.get(leaf)));
    const [only] = holders;
    return holders.size === 1 && only instanceof Fold ? only.around(leaves) : this;
  }

  descend([place, ...rest]) {
    const child = this.children[place];
    return child instanceof Fold ? child.descend(rest) : this;
  }
}

export const leavesOf = (item) => (item instanceof Fold ? item.leaves : [item]);

function divided(fold) {
  if (fold.leaves.length <= FEW) return fold.leaves;
  let items = withLayersFolded(fold, byModule(fold));
  // Modules are spread out, the smallest first, while there is room. Layers stay folded.
  for (const tried = new Set(); ; ) {
    const closed = items.filter((item) => item instanceof Fold && !tried.has(item));
    const [next] = closed.filter((item) => !item.repeats && !item.isLayer)
      .sort((a, b) => a.leaves.length - b.leaves.length);
    if (!next || items.length >= FEW) break;
    tried.add(next);
    const inner = byModule(next);
    if (items.length + inner.length - 1 <= FEW) items = items.flatMap((item) => (item === next ? inner : item));
  }
  return inRuns(fold, items.length > FEW ? withRepeatsFolded(fold, items) : items);
}

/** Layers that no module above them holds apart from the rest become one stack all the same. */
function withLayersFolded(fold, items) {
  const layers = items.filter((item) => item.isLayer);
  if (fold.parent || layers.length < 3) return items;
  const depth = sharedDepth(fold.level, fold.leaves, fold.depth);
  const name = fold.level.pathOf(fold.leaves[0]).slice(0, depth).join(".");
  const members = fold.leaves.filter((leaf) => isIndex(fold.level.pathOf(leaf)[depth]));
  const repeats = new Set(members.map((leaf) => fold.level.pathOf(leaf)[depth])).size;
  const stack = Object.assign(new Fold(fold.level, members, { name, depth, repeats }), { module: name });
  return [stack, ...items.filter((item) => !isIndex(fold.level.pathOf(leavesOf(item)[0])[depth]))];
}

function sharedDepth(level, leaves, depth) {
  const first = level.pathOf(leaves[0]);
  while (depth < first.length && leaves.every((leaf) => level.pathOf(leaf)[depth] === first[depth])) depth++;
  return depth;
}

const isIndex = (part) => /^\d+$/.test(part);

function byModule({ level, leaves, depth: known }) {
  const depth = sharedDepth(level, leaves, known);
  const groups = new Map();
  for (const leaf of leaves) {
    const key = level.pathOf(leaf)[depth] ?? leaf;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(leaf);
  }
  return [...groups].map(([part, members]) => {
    if (members.length === 1) return members[0];
    const inner = sharedDepth(level, members, depth);
    const layers = new Set(members.map((leaf) => level.pathOf(leaf)[inner]).filter(isIndex));
    const name = level.pathOf(members[0]).slice(0, inner).join(".");
    const fold = new Fold(level, members, { name, depth: inner, repeats: layers.size > 1 ? layers.size : 0 });
    return Object.assign(fold, { isLayer: isIndex(part), module: name });
  });
}

const spanName = (leaves) => `${leaves[0].name} to ${leaves.at(-1).name}`;

function merged(fold, items, settings) {
  const leaves = items.flatMap(leavesOf);
  return new Fold(fold.level, leaves, { name: spanName(leaves), parts: items, ...settings });
}

const slices = (items, length) =>
  Array.from({ length: Math.ceil(items.length / length) }, (_, n) => items.slice(n * length, (n + 1) * length));

/** Where the same ops on the same engines come three times in a row or more, they become one fold. */
function withRepeatsFolded(fold, items) {
  const numbers = new Map();
  const signatures = items.map((item) => {
    const signature = leavesOf(item).map(fold.level.signatureOf).join();
    if (!numbers.has(signature)) numbers.set(signature, numbers.size);
    return numbers.get(signature);
  });
  const result = [];
  for (let start = 0; start < items.length; ) {
    const { period, repeats } = longestRepeat(signatures, start);
    const run = items.slice(start, (start += period * repeats));
    if (repeats === 1) result.push(run[0]);
    else result.push(merged(fold, run, { repeats, parts: period === 1 ? run : layersOf(fold, run, period) }));
  }
  return result.length === 1 ? result[0].parts : result;
}

const layersOf = (fold, run, period) =>
  (run.length <= FEW ? run : slices(run, period).map((layer) => merged(fold, layer)));

function longestRepeat(signatures, start) {
  let best = { period: 1, repeats: 1 };
  for (let period = 1; period <= LONGEST_PERIOD; period++) {
    let end = start + period;
    while (end < signatures.length && signatures[end] === signatures[end - period]) end++;
    const repeats = Math.floor((end - start) / period);
    if (repeats >= 3 && period * repeats > Math.max(5, best.period * best.repeats)) best = { period, repeats };
  }
  return best;
}

function inRuns(fold, items) {
  if (items.length <= MOST) return items;
  const runs = slices(items, Math.max(FEW, Math.ceil(items.length / FEW)));
  return runs.map((run) => (run.length === 1 ? run[0] : merged(fold, run)));
}
