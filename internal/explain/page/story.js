"use strict";
// The story: the events, and what follows from reading all of them. The keys of
// an event are those of pageEvent in html.go.

const { events, tables } = JSON.parse(document.getElementById("data").textContent);
const parties = tables.parties ?? [];
const layouts = tables.layouts ?? [];

const ACROSS = 0, DOWN = 1, UP = 2, INSIDE = 3;
const LEFT = 0, RIGHT = 1;
const GSI_QPN = 1;
const hasPrograms = parties.some(p => p.pid);
const hasNodes = parties.some(p => p.node);

// The end of a connection. QP1 is none, since it speaks for every program on its device.
function endOf(p) {
  const host = p.node ? `${p.node} ${p.host}` : p.host;
  if (p.qpn > GSI_QPN) return `${host} QP ${p.qpn}`;
  return p.port ? `${host}:${p.port}` : "";
}
for (const p of parties) p.end = endOf(p);

// Sides keeps each QP opposite its peer, and each program with its first QP.
// Without nodes, the diagram so has two NICs and two programs, however many there are.
class Sides {
  count = 2;
  #ofEnd = new Map();
  #ofOwner = new Map();
  #owners = new Map(parties.filter(p => p.end && p.pid).map(p => [p.end, p.pid]));
  #lastSender = RIGHT;

  #owner(p) { return p.pid || this.#owners.get(p.end) || p.host; }
  #known(p) { return this.#ofEnd.get(p.end) ?? this.#ofOwner.get(this.#owner(p)); }
  #set(p, side) {
    if (p.end && !this.#ofEnd.has(p.end)) this.#ofEnd.set(p.end, side);
    if (!this.#ofOwner.has(this.#owner(p))) this.#ofOwner.set(this.#owner(p), side);
  }

  constructor() {
    for (const e of events) if (e.w === ACROSS) this.#connect(parties[e.f], parties[e.o]);
  }

  #connect(from, to) {
    if (!(from.end && to.end) && from.host === to.host) return;
    const opposite = side => side === undefined ? undefined : 1 - side;
    const side = this.#ofEnd.get(from.end) ?? opposite(this.#ofEnd.get(to.end)) ??
      this.#known(from) ?? opposite(this.#known(to)) ?? LEFT;
    this.#set(from, side);
    this.#set(to, 1 - side);
  }

  farOf(e) { return 1 - e.side; }

  of(e) {
    const from = parties[e.f], to = parties[e.o];
    if (e.w !== ACROSS) return this.#known(from) ?? LEFT;
    // What a device sends to itself from no known QP or program goes to the QP
    // that it names. If it is a MAD, it answers the packet before.
    const anonymous = !from.end && !from.pid && from.host === to.host;
    return this.#lastSender = anonymous ? 1 - (this.#ofEnd.get(to.end) ?? this.#lastSender) : this.#known(from) ?? LEFT;
  }
}

// Nodes gives each node a side of its own, and one more to all other machines.
class Nodes {
  names = [...new Set(parties.map(p => p.node))].filter(Boolean).sort(new Intl.Collator("en", { numeric: true }).compare);
  #sides = new Map(this.names.map((name, side) => [name, side]));
  count = this.names.length + events.some(e => e.w === ACROSS && !(parties[e.f].node && parties[e.o].node));

  #of(p) { return this.#sides.get(p.node) ?? this.count - 1; }
  of(e) { return this.#of(parties[e.f]); }
  farOf(e) { return this.#of(parties[e.o]); }
}

const sides = hasNodes ? new Nodes() : new Sides();

// Each event gets its side, that which a packet goes to, and the state of the latest QP to act on each.
function placeEvents() {
  const states = new Map();
  let shown = Array(sides.count).fill();
  const show = (side, p) => {
    if (p.qpn > GSI_QPN && states.get(p.end) !== shown[side]) shown = shown.with(side, states.get(p.end));
  };
  events.forEach((e, index) => {
    e.index = index;
    e.side = sides.of(e);
    if (e.s) states.set(parties[e.f].end, e.s);
    show(e.side, parties[e.f]);
    if (e.w === ACROSS) show(e.far = sides.farOf(e), parties[e.o]);
    e.states = shown;
  });
}
placeEvents();

// A receive belongs to the life of the request that consumed it.
const requestOf = e => e.c ?? e.r;
const lives = Map.groupBy(events.filter(requestOf), requestOf);
const lifeOf = e => lives.get(requestOf(e)) ?? [];

const seconds = e => (e.t / 1e6).toFixed(6);
const titleOf = e => e.x || e.y;

// element is the only way in which text from the file enters the document.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}
