
// The diagram, which holds only the rows that are in view, and the controls.

const ROW = 27; // pixels
const SPARE_ROWS = 4;
const MILD = new Set(["retransmission", "RNR NAK", "time-out", "warning", "incomplete"]);

const NODE_WIDTH = 190; // pixels, at least

// Where the lanes are, in percent, by side. A node has its programs on the left, and its NICs on the right.
const within = (side, part) => 100 * (side + part) / sides.count;
const ofNodes = part => Array.from({ length: sides.count }, (_, side) => within(side, part));
const PROGRAM = hasNodes ? ofNodes(0.2) : [6, 94], WIRE = 50;
const NIC = hasNodes ? ofNodes(0.75) : hasPrograms ? [30, 70] : [12, 88];

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map(node => [node.id, node]));
let visible = events, selected;

function at(node, left, right) {
  node.style.left = `${left}%`;
  if (right !== undefined) node.style.right = `${100 - right}%`;
  return node;
}

function withState(node, state) {
  if (state) node.dataset.state = state;
  return node;
}

const lane = (x, role, name) => at(element("div", "lane", element("b", "", role), element("span", "", name)), x);
const someOf = names => [...new Set(names)].filter(Boolean).slice(0, 8).join(", ");

function drawNodes() {
  const track = element("div", "track"), members = Map.groupBy(parties, p => p.node);
  NIC.forEach((_, side) => {
    const node = sides.names[side], own = members.get(node ?? "");
    const head = lane(0, node ?? "elsewhere", someOf(own.map(p => p.host)));
    head.classList.add("node");
    track.append(at(head, within(side, 0), within(side, 1)));
    if (node) ui.node.append(new Option(node, node));
  });
  ui.lanes.append(track);
  ui.diagram.style.setProperty("--least", `${sides.count * NODE_WIDTH}px`);
}

function drawLanes() {
  const names = (side, name) => someOf(events.map(e => e.side === side ? name(parties[e.f]) : e.w === ACROSS && name(parties[e.o])));
  const track = element("div", "track", lane(WIRE, "wire", ""));
  for (const side of [LEFT, RIGHT]) {
    const peer = side === RIGHT ? "peer " : "";
    track.append(lane(NIC[side], `${peer}NIC`, names(side, p => p.host)));
    if (hasPrograms) track.append(lane(PROGRAM[side], `${peer}program`, names(side, p => p.qpn !== GSI_QPN && p.pid && `pid ${p.pid}`)));
  }
  ui.lanes.append(track);
}

// shapesOf returns an arrow with its label, or a chip on the lifeline.
function shapesOf(e) {
  const clauses = titleOf(e).split(",").slice(0, e.w === ACROSS ? 3 : 1);
  const brief = (e.r ? `#${e.r} ` : "") + clauses.join(",");
  if (e.w === INSIDE || e.far === e.side) {
    const from = parties[e.f];
    const chip = withState(element("span", "chip", e.s ? `QP ${from.qpn}: ${e.s}` : brief), e.s);
    return [at(chip, from.pid || from.node ? NIC[e.side] : WIRE)];
  }
  const ends = { [ACROSS]: [NIC[e.side], NIC[e.far]], [DOWN]: [PROGRAM[e.side], NIC[e.side]], [UP]: [NIC[e.side], PROGRAM[e.side]] };
  const [from, to] = ends[e.w], lost = e.e === "lost", tip = lost ? from + 0.8 * (to - from) : to;
  const arrow = element("span", "arrow");
  arrow.classList.toggle("leftward", to < from);
  arrow.classList.toggle("lost", lost);
  const label = element("span", "label", brief);
  const room = hasNodes && e.w !== ACROSS ? [within(e.side, 0), within(e.side, 1)] : [Math.min(from, to), Math.max(from, to)];
  return [at(arrow, Math.min(from, tip), Math.max(from, tip)), at(label, ...room)];
}

function rowOf(e, position) {
  const lifelines = NIC.map((x, side) => at(withState(element("span", "life"), e.states[side]), x));
  if (hasPrograms) lifelines.push(...PROGRAM.map(x => at(element("span", "life"), x)));
  const row = element("div", `row ${e.k ?? ""}`,
    element("span", "time", e.x ? seconds(e) : ""), element("div", "track", ...lifelines, ...shapesOf(e)));
  row.classList.toggle("across", e.w === ACROSS);
  row.classList.toggle("trouble", Boolean(e.e));
  row.classList.toggle("mild", MILD.has(e.e));
  row.classList.toggle("related", Boolean(selected && requestOf(e) && requestOf(e) === requestOf(selected)));
  Object.assign(row, {
    id: `event-${e.index}`, role: "option", title: titleOf(e), onclick: () => select(e),
    ariaSelected: e === selected, ariaPosInSet: position + 1, ariaSetSize: visible.length,
    ariaLabel: [routeOf(e), e.x, e.e, e.y].filter(Boolean).join(": "),
  });
  Object.assign(row.style, { top: `${position * ROW}px`, height: `${ROW}px` });
  return row;
}

function drawRows() {
  const { scrollTop, scrollLeft, clientHeight } = ui.scroller;
  ui.lanes.scrollLeft = scrollLeft;
  const first = Math.max(0, Math.floor(scrollTop / ROW) - SPARE_ROWS);
  const shown = visible.slice(first, Math.ceil((scrollTop + clientHeight) / ROW) + SPARE_ROWS);
  ui.rows.replaceChildren(...shown.map((e, i) => rowOf(e, first + i)));
}

// The overview marks where in the whole list the trouble is.
function drawOverview() {
  const height = ui.overview.height = ui.overview.clientHeight;
  const pen = ui.overview.getContext("2d"), step = Math.min(ROW, height / visible.length);
  const marks = new Set(visible.flatMap((e, i) => e.e ? Math.floor(i * step) : []));
  pen.fillStyle = getComputedStyle(document.body).getPropertyValue("--bad");
  for (const y of marks) pen.fillRect(0, y, ui.overview.width, Math.max(2, step - 1));
}

// positionOf returns where an event is in the list, or would be.
function positionOf(e) {
  let low = 0, high = visible.length;
  while (low < high) {
    const middle = low + high >> 1;
    if (visible[middle].index < e.index) low = middle + 1;
    else high = middle;
  }
  return low;
}

function select(e) {
  if (e && visible[positionOf(e)] !== e) { // a step that the filters hide
    ui.filters.reset();
    filter();
  }
  selected = e;
  if (e) {
    const top = positionOf(e) * ROW, { scrollTop, clientHeight } = ui.scroller;
    const nearest = Math.min(top, Math.max(scrollTop, top + ROW - clientHeight));
    ui.scroller.scrollTop = Math.abs(nearest - scrollTop) > 2 * ROW ? top - clientHeight / 3 : nearest;
    const x = ui.rows.clientWidth * NIC[e.side] / 100, { scrollLeft, clientWidth } = ui.scroller;
    if (x < scrollLeft || x > scrollLeft + clientWidth) ui.scroller.scrollLeft = x - clientWidth / 2;
    ui.scroller.setAttribute("aria-activedescendant", `event-${e.index}`);
  }
  drawRows();
  showDetail(ui.detail, e, step => {
    select(step);
    ui.scroller.focus();
  });
}

function filter() {
  const text = ui.search.value.trim().toLowerCase(), request = Number(/^#(\d+)$/.exec(text)?.[1]), qp = ui.qp.value;
  const found = e => request ? e.r === request || e.c === request : `${e.x} ${e.e ?? ""} ${e.y ?? ""}`.toLowerCase().includes(text);
  const verbs = ui.verbs.checked, trouble = ui.trouble.checked, node = ui.node.value;
  visible = events.filter(e => (!trouble || e.e) && (verbs || e.k !== "verb" || e.e) &&
    (!node || parties[e.f].node === node || parties[e.o].node === node) &&
    (!qp || parties[e.f].end === qp || parties[e.o].end === qp) && (!text || found(e)));
  ui.count.value = visible.length < events.length ? `${visible.length} of ${events.length}` : "";
  ui.rows.style.height = `${visible.length * ROW}px`;
  drawOverview();
}

function move(rows) {
  if (selected) select(visible[Math.max(0, Math.min(visible.length - 1, positionOf(selected) + rows))]);
}

function seek(direction, wanted) {
  for (let i = selected ? positionOf(selected) + direction : 0; visible[i]; i += direction) {
    if (wanted(visible[i])) return select(visible[i]);
  }
}

const isTrouble = e => e.e;
const isRelated = e => requestOf(e) && requestOf(e) === requestOf(selected);
const page = () => Math.floor(ui.scroller.clientHeight / ROW);

const listKeys = new Map(Object.entries({
  ArrowDown: () => move(1), ArrowUp: () => move(-1), PageDown: () => move(page()), PageUp: () => move(-page()),
  Home: () => move(-Infinity), End: () => move(Infinity),
  ArrowRight: () => seek(1, isRelated), ArrowLeft: () => seek(-1, isRelated),
}));
const pageKeys = new Map(Object.entries({
  n: () => seek(1, isTrouble), p: () => seek(-1, isTrouble), "/": () => ui.search.focus(),
}));

function onKey(key) {
  if (key.ctrlKey || key.metaKey || key.altKey || key.target === ui.qp || key.target === ui.node) return;
  const action = key.target === ui.search
    ? ["Enter", "Escape"].includes(key.key) && (() => ui.scroller.focus())
    : pageKeys.get(key.key) ?? (key.target === ui.scroller && listKeys.get(key.key));
  if (action) {
    key.preventDefault();
    action();
  }
}

function start() {
  document.title = `${tables.title} · gsiwd explain`;
  ui.title.textContent = tables.title;
  ui.summary.textContent = tables.summary;
  ui["verbs-label"].hidden = !hasPrograms;
  ui.node.hidden = !hasNodes;
  ui.next.disabled = !events.some(isTrouble);
  for (const end of new Set(parties.map(p => p.end))) if (end) ui.qp.append(new Option(end, end));

  document.onkeydown = onKey;
  ui.scroller.onscroll = drawRows;
  ui.next.onclick = pageKeys.get("n");
  ui.filters.onsubmit = submit => submit.preventDefault();
  ui.filters.oninput = () => {
    filter();
    select(visible[selected ? Math.min(positionOf(selected), visible.length - 1) : 0]);
  };
  ui.overview.onclick = click => {
    select(visible[Math.floor(click.offsetY / Math.min(ROW, ui.overview.height / visible.length))] ?? selected);
    ui.scroller.focus();
  };
  window.onresize = () => {
    drawRows();
    drawOverview();
  };

  if (hasNodes) drawNodes();
  else drawLanes();
  filter();
  // page.html#12 opens at line or frame 12.
  select(events.find(e => `#${e.n}` === location.hash) ?? events.find(e => e.k === "wqe") ?? events[0]);
  ui.scroller.focus();
}
start();
