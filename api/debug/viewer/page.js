// Draw the two views in `data`, and answer the user. An item is an op or a group of items, which is open or folded.

const find = selector => document.querySelector(selector);
const [main, svg, nav, search] = ["main", "svg", "nav", "#search"].map(find);
const MARGIN = 20, LINE_HEIGHT = 14, LONGEST_TEXT = 46, FEW_OPS = 24;
const isTimed = data.seconds !== null;
const ruler = document.createElement("canvas").getContext("2d"), widths = new Map();

const views = {written: buildView("written"), fused: buildView("fused")};
let view, chosen = null, found = [], place = 0, scale = 1;

// The model

function buildView(name) {
  const {ops, arrows, tree} = data[name];
  const groups = [];
  const users = ops.map(() => []);
  for (const [source, user] of arrows) users[source].push(user);
  function build(source, parent) {
    if (typeof source === "number") return Object.assign(ops[source], {parent, ops: [ops[source]], number: source});
    const group = {...source, parent};
    group.children = source.children.map(child => build(child, group));
    group.ops = group.children.flatMap(child => child.ops);
    group.seconds = group.ops.reduce((sum, op) => sum + (op.seconds ?? 0), 0);
    const inside = new Set(group.ops.map(op => op.number));
    group.results = group.ops.filter(op => users[op.number].some(user => !inside.has(user)));
    group.open = !parent || group.role === "region" || ops.length <= FEW_OPS || (name === "fused" && isTimed);
    if (parent) groups.push(group);
    return group;
  }
  const root = build({children: tree}, null);
  const slowest = [...ops].sort((a, b) => b.seconds - a.seconds);
  return {name, ops, arrows, root, groups, slowest, hasHeat: name === "fused" && isTimed};
}

/** The box that stands for an item as things are folded now. */
const shownAs = item => ancestry(item).find(each => !each.open) ?? item;

function visibleArrows() {
  const boxes = view.ops.map(shownAs);
  const arrows = new Map();
  for (const [source, user, isControl] of view.arrows) {
    const from = boxes[source], to = boxes[user];
    if (from !== to) arrows.set(`${from.ops[0].number} ${to.ops[0].number}`, {from, to, isControl});
  }
  return [...arrows.values()];
}

// Words and colours

const shortened = text => text.length > LONGEST_TEXT ? text.slice(0, LONGEST_TEXT - 1) + "…" : text;
const counted = ops => ops === 1 ? "1 op" : `${ops} ops`;
const milliseconds = seconds => `${(seconds * 1e3).toFixed(seconds < 1e-3 ? 3 : 2)} ms`;
const timing = item => `${milliseconds(item.seconds)} · ${(100 * item.seconds / view.root.seconds).toFixed(1)}%`;

/** A group shows the shape of the last result that leaves it, and counts the others. */
function resultOf(item) {
  if (!item.children) return item.shape;
  const others = item.results.length > 1 ? `  (and ${item.results.length - 1} more)` : "";
  return item.role === "region" ? "" : (item.results.at(-1) ?? item.ops.at(-1)).shape + others;
}

function wording(item) {
  const isLayer = !item.children || item.role === "chain";
  const lines = [item.note, resultOf(item), view.hasHeat && item.seconds && timing(item)];
  return {name: shortened(item.title), settings: isLayer ? item.ops[0].settings : counted(item.ops.length), lines: lines.filter(Boolean).map(shortened)};
}

function textWidth(text, font) {
  const key = font + text;
  if (!widths.has(key)) {
    ruler.font = `${font} system-ui, sans-serif`;
    widths.set(key, ruler.measureText(text).width);
  }
  return widths.get(key);
}

function measure(item) {
  const {name, settings, lines} = wording(item);
  const title = textWidth(name, "600 12px") + textWidth(settings && "  " + settings, "12px");
  const width = Math.max(title, ...lines.map(line => textWidth(line, "11px"))) + (item.children ? 32 : 22);
  return {width, height: LINE_HEIGHT * (lines.length + 1) + 10, headingWidth: textWidth(name, "600 12px") + 38};
}

/** From white to orange-red, by the time against that of the slowest op. */
function heat(share) {
  const level = Math.min(1, share) ** 0.7;
  return `hsl(${50 - 42 * level} 100% ${99 - 29 * level}%)`;
}

function colour(item) {
  const kind = item.role === "region" ? "CONTROL" : item.ops[0].kind;
  const isPlain = !item.children || item.role === "chain" || item.role === "region";
  if (view.hasHeat) return heat(item.seconds / view.slowest[0].seconds || 0);
  return isPlain ? data.kinds[kind].colour : "#eef0ff";
}

// The drawing

function draw(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(svg.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function drawToggle(parent, group, x, y) {
  const button = draw(parent, "g", {class: "toggle", transform: `translate(${x},${y})`});
  draw(button, "title", {}, group.open ? "Fold" : "Unfold");
  draw(button, "circle", {r: 7.5});
  draw(button, "path", {d: group.open ? "M-4,0 h8" : "M-4,0 h8 M0,-4 v8"});
  button.onclick = event => { event.stopPropagation(); toggle(group); };
  button.ondblclick = event => event.stopPropagation();
}

function drawBox(element, item) {
  const {width, height} = item;
  const {name, settings, lines} = wording(item);
  element.classList.add("node");
  for (const shift of item.role === "repeat" ? [6, 3, 0] : [0])
    draw(element, "rect", {x: shift, y: shift, width, height, rx: 6, fill: colour(item)});
  const title = draw(element, "text", {class: "title", x: width / 2, y: LINE_HEIGHT + 2});
  draw(title, "tspan", {class: "name"}, name);
  if (settings) draw(title, "tspan", {}, "  " + settings);
  lines.forEach((line, index) => draw(element, "text", {x: width / 2, y: LINE_HEIGHT * (index + 2) + 2}, line));
  if (item.children) drawToggle(element, item, 0, height / 2);
  element.onclick = () => choose(item);
  element.ondblclick = () => item.children && toggle(item);
  view.boxes.push(item);
}

function drawGroup(element, group) {
  if (group.parent) {
    element.classList.add("frame", group.role);
    draw(element, "rect", {class: "wall", width: group.width, height: group.height, rx: 9});
    const bar = draw(element, "rect", {class: "bar", width: group.width, height: HEADING});
    bar.onclick = () => choose(group);
    bar.ondblclick = () => toggle(group);
    draw(element, "text", {class: "title heading name", x: 26, y: 17}, wording(group).name);
    drawToggle(element, group, 13, 13);
    view.frames.push(group);
  }
  for (const {path, arrows} of group.lines) {
    const kind = arrows.every(arrow => arrow.isControl) ? "arrow control" : "arrow";
    view.lines.push({arrows, path, group, element: draw(element, "path", {class: kind, d: path})});
  }
  for (const child of group.children) {
    Object.assign(child, {left: group.left + child.x, top: group.top + child.y});
    child.element = draw(element, "g", {transform: `translate(${child.x},${child.y})`});
    (child.open ? drawGroup : drawBox)(child.element, child);
  }
}

function redraw() {
  const {root} = view;
  layOut(root, visibleArrows(), measure);
  Object.assign(view, {boxes: [], frames: [], lines: [], width: root.width + 2 * MARGIN, height: root.height + 2 * MARGIN});
  Object.assign(root, {left: MARGIN, top: MARGIN});
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
  drawGroup(draw(svg, "g", {transform: `translate(${MARGIN},${MARGIN})`}), root);
  resize();
  mark();
}

/** Show what is chosen, with its arrows, and what the search has found. */
function mark() {
  const box = chosen && shownAs(chosen);
  view.found = new Set(found.map(shownAs));
  for (const item of view.boxes) {
    item.element.classList.toggle("chosen", item === box);
    item.element.classList.toggle("found", view.found.has(item));
  }
  for (const {arrows, element} of view.lines)
    element.classList.toggle("lit", arrows.some(arrow => arrow.from === box || arrow.to === box));
  drawOverview();
}

// The overview, in which a tall model is drawn wider than its proportions

function overviewScales() {
  const y = Math.min(0.4, nav.clientHeight / view.height);
  const x = Math.min(nav.clientWidth / view.width, Math.max(y, 0.15));
  return {x, y, left: (nav.clientWidth - x * view.width) / 2};
}

function drawOverview() {
  const canvas = find("canvas"), ratio = devicePixelRatio, {x, y, left} = overviewScales();
  Object.assign(canvas, {width: nav.clientWidth * ratio, height: nav.clientHeight * ratio});
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio, 0, 0, ratio, left * ratio, 0);
  const rectangle = item => [item.left * x, item.top * y, Math.max(2, item.width * x), Math.max(1.5, item.height * y)];
  pen.fillStyle = "#a585d638";
  for (const frame of view.frames) if (frame.role === "region") pen.fillRect(...rectangle(frame));
  const lines = new Path2D();
  for (const {path, group} of view.lines) lines.addPath(new Path2D(path), {a: x, d: y, e: group.left * x, f: group.top * y});
  Object.assign(pen, {strokeStyle: "#97a0b0", lineWidth: 0.5});
  pen.stroke(lines);
  const box = chosen && shownAs(chosen);
  for (const item of view.boxes) {
    pen.fillStyle = item === box ? "#c2255c" : view.found.has(item) ? "#e8a500" : colour(item);
    pen.strokeRect(...rectangle(item));
    pen.fillRect(...rectangle(item));
  }
  moveWindow();
}

function moveWindow() {
  const {x, y, left} = overviewScales();
  Object.assign(find("#window").style, {
    left: `${left + main.scrollLeft / scale * x}px`,
    top: `${main.scrollTop / scale * y}px`,
    width: `${Math.min(view.width, main.clientWidth / scale) * x}px`,
    height: `${Math.min(view.height, main.clientHeight / scale) * y}px`,
  });
}

// Moving about

function resize() {
  svg.setAttribute("width", view.width * scale);
  svg.setAttribute("height", view.height * scale);
}

function centreOn(x, y) {
  main.scrollTo(x * scale - main.clientWidth / 2, y * scale - main.clientHeight / 2);
  moveWindow();
}

/** The point of the window at `x` and `y`, by default its middle, stays still. */
function zoom(wanted, x = main.offsetLeft + main.clientWidth / 2, y = main.offsetTop + main.clientHeight / 2) {
  const before = svg.getBoundingClientRect();
  scale = Math.min(3, Math.max(0.01, wanted));
  resize();
  const after = svg.getBoundingClientRect(), growth = after.width / before.width;
  main.scrollBy(after.left + (x - before.left) * growth - x, after.top + (y - before.top) * growth - y);
  moveWindow();
}

/** Fold or unfold, with an item kept where it is on the screen. */
function refold(anchor, change) {
  const corner = () => {
    const item = shownAs(anchor), frame = svg.getBoundingClientRect();
    return [frame.left + (item.left + item.width / 2) * scale, frame.top + item.top * scale];
  };
  const before = corner();
  change();
  redraw();
  const after = corner();
  main.scrollBy(after[0] - before[0], after[1] - before[1]);
  moveWindow();
}

function toggle(group) {
  refold(group, () => {
    group.open = !group.open;
    if (group.role === "repeat" && group.children[0].role === "block") group.children[0].open = true;
  });
}

function foldAll(open) {
  const middle = (main.scrollTop + main.clientHeight / 2) / scale;
  const distance = item => Math.abs(item.top - middle);
  const anchor = main.scrollTop ? view.boxes.reduce((a, b) => distance(a) < distance(b) ? a : b) : view.ops[0];
  if (anchor) refold(anchor, () => view.groups.forEach(group => group.open = open));
}

/** Choose an item of either view, and bring it to the middle. */
function reveal(item) {
  const above = ancestry(item).slice(0, -1);
  const owner = above[0] === views.fused.root ? views.fused : views.written;
  const wasHidden = above.some(group => !group.open);
  for (const group of above) group.open = true;
  if (owner !== view) show(owner);
  else if (wasHidden) redraw();
  if (scale < 0.5) zoom(0.85);
  choose(item);
  centreOn(item.left + item.width / 2, item.top + Math.min(item.height / 2, 100));
}

function show(next) {
  view = next;
  chosen = null;
  found = matches();
  for (const name in views) find(`#${name}`).setAttribute("aria-pressed", name === view.name);
  redraw();
  zoom(Math.max(0.85, Math.min(1, (main.clientWidth - 20) / view.width)));
  const top = view.boxes.reduce((a, b) => a.top <= b.top ? a : b, view.boxes[0]);
  if (top) centreOn(top.left + top.width / 2, 0);
  writeCount(false);
  writeDetails();
  writeLegend();
}

/** What is chosen stays so, as the op that it is in the other view. */
function switchTo(next) {
  if (next === view) return;
  const counterpart = chosen?.ops.flatMap(op => op.counterparts)[0];
  if (counterpart === undefined) show(next);
  else reveal(next.ops[counterpart]);
}

// The panel at the side. Names come from a stranger's file, so they are only ever set as text.

function html(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), {textContent: text}, properties);
}

const link = (text, item) => html("button", text, {onclick: () => reveal(item)});
const named = item => `${item.title} ${item.settings ?? ""}`.trim();
const section = (title, elements) => elements.length ? [html("h3", title), ...elements] : [];

function choose(item) {
  chosen = item;
  mark();
  writeDetails();
}

function opDetails(op) {
  const lines = texts => texts.map(text => html("div", text));
  const other = view === views.fused ? views.written : views.fused;
  const counterparts = op.counterparts.map(number => other.ops[number]);
  const work = view === views.fused ? lines(op.kernels)
    : counterparts.filter(each => each.kernels.length).flatMap(each => [link(each.from, each), ...lines(each.kernels)]);
  if (!work.length && op.kind !== "ENDS" && op.kind !== "CONTROL")
    work.push(html("div", "No kernel. It only views memory anew or computes a size, or the passes removed it."));
  const neighbours = (own, far) => view.arrows.filter(arrow => arrow[own] === op.number && !arrow[2])
    .map(arrow => view.ops[arrow[far]]).map(each => link(`${named(each)}  ·  ${each.shape}`, each));
  return [
    html("h2", op.name),
    ...section("Runs as", work),
    ...Object.entries(op.sections).flatMap(([title, texts]) => section(title, lines(texts))),
    ...view === views.fused ? section("As written", counterparts.map(each => link(named(each), each))) : [],
    ...section("Reads from", neighbours(1, 0)),
    ...section("Read by", neighbours(0, 1)),
  ];
}

function introduction() {
  const ends = view.ops.filter(op => op.kind === "ENDS").map(op => link(`${op.note} ${op.title}  ·  ${op.shape}`, op));
  const slowest = view.hasHeat ? view.slowest.slice(0, 10).map(op => link(`${timing(op)}  ·  ${op.from.split(",")[0] || op.title}`, op)) : [];
  const about = view === views.written ? "The ops of the file, without its weights and constants."
    : isTimed ? `The ops after newir's passes. A run takes ${milliseconds(data.seconds)}.`
    : "The ops after newir's passes. To colour them by time, give newir view an input, with -i or --random.";
  const help = "Click a box for its details, and double-click it to unfold it. Drag or scroll to move, and Ctrl-scroll to zoom.";
  return [html("p", about), ...section("Slowest", slowest), ...section("Inputs and outputs", ends), html("p", help)];
}

function writeDetails() {
  const contents = group => group.children.map(child => link(named(child), child));
  const elements = !chosen ? introduction()
    : chosen.children ? [html("h2", chosen.title), html("p", counted(chosen.ops.length)), ...section("Holds", contents(chosen))]
    : opDetails(chosen);
  find("#details").replaceChildren(...elements);
}

function writeLegend() {
  const present = new Set(view.ops.map(op => op.kind));
  const entries = view.hasHeat
    ? [1, 0.5, 0.1, 0].map(share => [heat(share), share ? milliseconds(share * view.slowest[0].seconds) : "No time"])
    : Object.entries(data.kinds).filter(([name]) => present.has(name)).map(([, kind]) => [kind.colour, kind.title]);
  if (!view.hasHeat && view.groups.some(group => group.role === "repeat")) entries.push(["#eef0ff", "Repeated blocks, folded"]);
  const rows = entries.map(([fill, title]) => {
    const row = html("div", title);
    row.prepend(html("i", "", {style: `background: ${fill}`}));
    return row;
  });
  const hasLetters = view.ops.some(op => /[A-Z]/.test(op.shape));
  const letters = hasLetters ? " Letters are the inputs' free sizes, and a quotient may be rounded." : "";
  const note = `A box shows the shape of its result, which is float32 unless it says otherwise.${letters}`;
  find("#legend").replaceChildren(...rows, html("p", note));
}

// Search

function matches() {
  const typed = search.value.trim().toLowerCase();
  const asWindow = typed.replace(/(\d)x(?=\d)/g, "$1×");
  return typed ? view.ops.filter(op => op.words.includes(typed) || op.words.includes(asWindow)) : [];
}

function writeCount(isVisiting) {
  const result = !found.length ? "no match" : isVisiting ? `${place + 1} of ${found.length}` : `${found.length} found`;
  find("#count").textContent = search.value.trim() ? result : counted(view.ops.length);
}

/** Go to a match. The folds that were opened for the last one close again. */
function visit(step) {
  const reopened = view.openedBySearch?.filter(group => group.open) ?? [];
  for (const group of reopened) group.open = false;
  place = found.length && (place + step + found.length) % found.length;
  view.openedBySearch = found.length ? ancestry(found[place]).filter(item => item.children && !item.open) : [];
  if (reopened.length && !view.openedBySearch.length) redraw();
  if (found.length) reveal(found[place]);
  else mark();
  writeCount(true);
}

// Events

search.oninput = () => {
  found = matches();
  place = 0;
  visit(0);
};
search.onkeydown = event => { if (event.key === "Enter") visit(event.shiftKey ? -1 : 1); };
onkeydown = event => {
  if (event.key === "Escape") choose(null);
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
};

let dragged = 0;
main.onpointerdown = () => dragged = 0;
main.onpointermove = event => {
  if (event.buttons !== 1 || event.pointerType !== "mouse") return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  main.scrollBy(-event.movementX, -event.movementY);
};
main.addEventListener("click", event => {
  if (dragged > 4) event.stopPropagation();  // the end of a drag is no click
  else if (!event.target.closest(".node, .bar, .toggle")) choose(null);
}, {capture: true});
main.addEventListener("wheel", event => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(scale * Math.exp(-event.deltaY / 400), event.clientX, event.clientY);
}, {passive: false});
main.onscroll = moveWindow;
nav.onpointerdown = nav.onpointermove = event => {
  if (event.buttons !== 1) return;
  const {x, y, left} = overviewScales();
  centreOn((event.clientX - nav.offsetLeft - left) / x, (event.clientY - nav.offsetTop) / y);
};
onresize = drawOverview;

for (const name in views) find(`#${name}`).onclick = () => switchTo(views[name]);
find("#fold").onclick = () => foldAll(false);
find("#unfold").onclick = () => foldAll(true);
find("#in").onclick = () => zoom(scale * 1.3);
find("#out").onclick = () => zoom(scale / 1.3);
find("#fit").onclick = () => zoom(Math.min(1.5, (main.clientWidth - 2) / view.width, (main.clientHeight - 2) / view.height));

show(isTimed ? views.fused : views.written);
