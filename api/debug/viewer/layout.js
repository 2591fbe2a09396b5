// A layered layout (Sugiyama's method) of nested groups, from top to bottom.
//
// Each open group is laid out by itself, and is then one box in its parent. An arrow that crosses a group's wall goes
// through a port on its top or its bottom. All the arrows from one box share their ports and their bends.

const ROW_GAP = 22, BOX_GAP = 20, LINE_GAP = 9, WALL = 14, HEADING = 24, SWEEPS = 8, DRIFT = 200;

/** Give each visible item a `width`, a `height`, and an `x` and a `y` in its parent, and each open group `lines`. */
function layOut(root, arrows, measure) {
  const links = new Map();
  for (const arrow of arrows) route(arrow, links);
  layOutGroup(root, links, measure);
}

function ancestry(item) {
  return item.parent ? [...ancestry(item.parent), item] : [item];
}

/** Split an arrow into one link for each group that it runs in. A link with no `from` or no `to` ends at a port. */
function route(arrow, links) {
  const up = ancestry(arrow.from), down = ancestry(arrow.to);
  const split = up.findIndex((item, depth) => item !== down[depth]);
  const add = (group, from, to) => (links.get(group) ?? links.set(group, []).get(group)).push({arrow, from, to});
  for (let depth = split; depth < up.length - 1; depth++) add(up[depth], up[depth + 1], null);
  add(up[split - 1], up[split], down[split]);
  for (let depth = split; depth < down.length - 1; depth++) add(down[depth], null, down[depth + 1]);
}

function layOutGroup(group, links, measure) {
  for (const child of group.children) {
    if (child.open) layOutGroup(child, links, measure);
    else Object.assign(child, measure(child), {inlets: null, outlets: null});
  }
  const own = links.get(group) ?? [];
  const {rows, segments, inlets, outlets} = layer(group.children, own);
  order(rows);
  spread(rows);

  const cells = rows.flat();
  const left = cells.reduce((least, cell) => Math.min(least, cell.x - cell.width / 2), cells.length ? Infinity : 0);
  const right = cells.reduce((most, cell) => Math.max(most, cell.x + cell.width / 2), left);
  // Lines come in beside the heading, not through it.
  const headingEnd = group.parent ? measure(group).headingWidth : 0;
  const firstInlet = Math.min(...[...inlets.values()].map(cell => cell.x - left + WALL));
  const margin = WALL + Math.max(0, headingEnd - firstInlet);
  group.width = Math.max(right - left + margin + WALL, headingEnd);
  for (const cell of cells) cell.x += margin - left;
  group.height = stack(rows, group.parent ? HEADING : 0);
  for (const {item, x, top, width} of cells) if (item) Object.assign(item, {x: x - width / 2, y: top});
  group.inlets = new Map([...inlets].map(([source, cell]) => [source, cell.x]));
  group.outlets = new Map([...outlets].map(([source, cell]) => [source, cell.x]));
  group.lines = segments.map(line);
}

/** Put the children in rows, with the ports in the first and the last, and a bend wherever a link crosses a row. */
function layer(children, links) {
  const ranks = rank(children, links.filter(link => link.from && link.to));
  const last = children.reduce((most, child) => Math.max(most, ranks.get(child)), 0) + 1;
  const rows = Array.from({length: last + 1}, () => []);
  function newCell(row, item) {
    const cell = {row, item, width: item?.width ?? 0, height: item?.height ?? 0, above: [], below: [], x: 0};
    rows[row].push(cell);
    return cell;
  }
  const boxes = new Map(children.map(child => [child, newCell(ranks.get(child), child)]));
  const bends = rows.map(() => new Map());
  const bend = (row, source) => bends[row].get(source) ?? bends[row].set(source, newCell(row)).get(source);

  const segments = [];
  for (const {arrow, from, to} of links) {
    const source = arrow.from;
    const end = to ? boxes.get(to) : bend(last, source);
    for (let upper = from ? boxes.get(from) : bend(0, source); upper !== end;) {
      const lower = upper.row + 1 === end.row ? end : bend(upper.row + 1, source);
      let segment = upper.below.find(each => each.lower === lower && each.source === source);
      if (!segment) {
        const offset = (cell, ports) => ports ? ports.get(source) - cell.width / 2 : 0;
        segment = {upper, lower, source, arrows: []};
        segment.upperOffset = offset(upper, upper.item?.outlets);
        segment.lowerOffset = offset(lower, lower.item?.inlets);
        for (const list of [segments, upper.below, lower.above]) list.push(segment);
      }
      segment.arrows.push(arrow);
      upper = lower;
    }
  }
  return {rows, segments, inlets: bends[0], outlets: bends[last]};
}

/** The row of each child, from 1. They come in a topological order. Each sinks until it is just above a user. */
function rank(children, links) {
  const users = new Map(children.map(child => [child, []]));
  for (const {from, to} of links) users.get(from).push(to);
  const ranks = new Map(children.map(child => [child, 1]));
  for (const child of children)
    for (const user of users.get(child)) ranks.set(user, Math.max(ranks.get(user), ranks.get(child) + 1));
  for (const child of [...children].reverse())
    if (users.get(child).length) ranks.set(child, Math.min(...users.get(child).map(user => ranks.get(user))) - 1);
  return ranks;
}

/** Reorder each row by the mean place of its neighbours, down and up in turn, and keep the order that crosses least. */
function order(rows) {
  const number = row => row.forEach((cell, place) => cell.place = place);
  const place = (cell, offset) => cell.place + (offset && offset / cell.width);
  const top = segment => place(segment.upper, segment.upperOffset);
  const bottom = segment => place(segment.lower, segment.lowerOffset);
  function crossings(row) {
    const segments = row.flatMap(cell => cell.below);
    return segments.reduce((sum, a) => sum + segments.filter(b => top(a) < top(b) && bottom(a) > bottom(b)).length, 0);
  }
  rows.forEach(number);
  let best = {count: Infinity};
  for (let sweep = 0; sweep < SWEEPS && best.count; sweep++) {
    const isDown = sweep % 2 === 0;
    for (const row of isDown ? rows : [...rows].reverse()) {
      for (const cell of row) {
        const places = isDown ? cell.above.map(top) : cell.below.map(bottom);
        cell.key = places.length ? places.reduce((a, b) => a + b) / places.length : cell.place;
      }
      number(row.sort((a, b) => a.key - b.key));
    }
    const count = rows.reduce((sum, row) => sum + crossings(row), 0);
    if (count < best.count) best = {count, rows: rows.map(row => [...row])};
  }
  rows.splice(0, rows.length, ...best.rows);
}

/** Give each cell the `x` of its centre, as near below and above its neighbours as the others in its row allow. */
function spread(rows) {
  // A link between two boxes or ports is kept straightest, then a long line, and last where that leaves a box.
  const isEnd = cell => cell.item || cell.row === 0 || cell.row === rows.length - 1;
  const stiffness = ({upper, lower}) => isEnd(upper) && isEnd(lower) ? 4 : isEnd(upper) || isEnd(lower) ? 0.3 : 3;
  const fromAbove = segment => [segment.upper.x + segment.upperOffset - segment.lowerOffset, stiffness(segment)];
  const fromBelow = segment => [segment.lower.x + segment.lowerOffset - segment.upperOffset, stiffness(segment)];
  for (const row of rows) fit(row, () => []);
  for (let sweep = 0; sweep < 2; sweep++) {
    for (const row of [...rows].reverse()) fit(row, cell => cell.below.map(fromBelow));
    for (const row of rows) fit(row, cell => cell.above.map(fromAbove));
  }
  // Without this, a small step to one side in each block would add up over a long model.
  const gravity = cell => Math.abs(cell.x) > DRIFT ? [[Math.sign(cell.x) * DRIFT, cell.item ? 2 : 0.2]] : [];
  // Weights that fall with the distance make the sum of lengths least, not that of squares, which keeps lines straight.
  for (let sweep = 0; sweep < 8 * SWEEPS; sweep++) {
    const slack = 200 * 0.88 ** sweep;
    const damped = cell => ([x, weight]) => [x, weight * 100 / (Math.abs(x - cell.x) + slack)];
    for (const row of sweep % 2 ? rows : [...rows].reverse())
      fit(row, cell => [...cell.above.map(fromAbove), ...cell.below.map(fromBelow)].map(damped(cell)).concat(gravity(cell)));
  }
}

/** Least squares for one row, by pooling adjacent violators. `pulls` gives a cell's wanted places and their weights. */
function fit(row, pulls) {
  const gap = (a, b) => (a.width + b.width) / 2 + (a.item && b.item ? BOX_GAP : a.item || b.item ? 1.6 * LINE_GAP : LINE_GAP);
  const pools = [];
  let packed = 0;  // where a cell would be with no slack before it
  row.forEach((cell, index) => {
    cell.packed = packed += index && gap(row[index - 1], cell);
    const pool = {start: index, weight: 0, sum: 0};
    for (const [x, weight] of [[cell.x, 0.001], ...pulls(cell)]) {
      pool.weight += weight;
      pool.sum += weight * (x - packed);
    }
    while (pools.length && pools.at(-1).sum / pools.at(-1).weight > pool.sum / pool.weight) {
      const earlier = pools.pop();
      Object.assign(pool, {start: earlier.start, weight: pool.weight + earlier.weight, sum: pool.sum + earlier.sum});
    }
    pools.push(pool);
  });
  pools.forEach((pool, index) => {
    for (const cell of row.slice(pool.start, pools[index + 1]?.start)) cell.x = cell.packed + pool.sum / pool.weight;
  });
}

/** Give each cell its `top`, and those of its row. Returns the height of them all. */
function stack(rows, headingHeight) {
  let y = 0;
  rows.forEach((row, index) => {
    const height = Math.max(index ? 0 : headingHeight / 2, ...row.map(cell => cell.height));
    for (const cell of row) Object.assign(cell, {rowTop: y, rowBottom: y + height, top: y + (height - cell.height) / 2});
    y += height;
    if (index === rows.length - 1) return;
    // A line that runs far sideways gets more room, so that it can be followed.
    const slants = row.flatMap(cell => cell.below).map(each => Math.abs(startX(each) - endX(each)));
    const isAtWall = index === 0 || index === rows.length - 2;
    y += (isAtWall ? WALL : ROW_GAP) + Math.min(40, Math.max(0, ...slants) / 12);
  });
  return y;
}

const startX = segment => segment.upper.x + segment.upperOffset;
const endX = segment => segment.lower.x + segment.lowerOffset;

/** One segment as an SVG path: straight within the rows, and curved between them. */
function line(segment) {
  const {upper, lower} = segment;
  const x1 = startX(segment);
  let x2 = endX(segment);
  const endsAtBox = lower.item && !lower.item.open;
  if (endsAtBox) {
    const reach = Math.min(lower.width / 2 - 12, 9 * (lower.above.length - 1));  // so that the heads stand apart
    x2 += Math.max(-reach, Math.min(reach, (x1 - x2) / 5));
    if (Math.abs(x1 - x2) < 12) x2 = x1;
  }
  const start = upper.item ? upper.top + upper.height : upper.rowTop;
  const end = lower.item ? lower.top : lower.rowTop;
  const turn = lower.rowTop - (endsAtBox ? 5 : 0);
  const middle = (upper.rowBottom + turn) / 2;
  const head = endsAtBox ? `m-3,-5 l3,5 l3,-5` : "";
  const path = `M${x1},${start} V${upper.rowBottom} C${x1},${middle} ${x2},${middle} ${x2},${turn} V${end} ${head}`;
  return {path, arrows: segment.arrows};
}

