
// The panel that shows the selected event.

const STEPS_SHOWN = 14;
const BYTES_A_LINE = 16;

const hex = (n, digits) => n.toString(16).padStart(digits, "0");

// fieldOf mirrors Layout.Show in the package trace. next is where the following part starts.
function fieldOf(layout, field, bytes, offset, next) {
  const bit = 8 * offset + field.bit;
  const end = field.width ? bit + field.width : 8 * next;
  if (field.bit < 0 || field.width < 0 || end <= bit || end > 8 * bytes.length) return null;
  const first = bit >> 3, last = (end - 1) >> 3;
  const whole = bit % 8 === 0 && end % 8 === 0;
  const place = whole ? `${first}` : `${first}.${bit % 8}:${field.width}`;
  if (!field.width || field.width > 64) {
    const run = [...bytes.subarray(first, last + 1)];
    return { first, last, place, text: run.map(b => hex(b, 2)).join(" "), zero: !run.some(b => b) };
  }
  let value = 0n;
  for (let n = bit; n < end; n++) {
    if (layout.big_endian) value = value << 1n | BigInt(bytes[n >> 3] >> 7 - n % 8 & 1);
    else value |= BigInt(bytes[n >> 3] >> n % 8 & 1) << BigInt(n - bit);
  }
  const text = value < 10n ? `${value}` : `0x${hex(value, 1)}` + (value < 1n << 24n ? ` (${value})` : "");
  return { first, last, place, text, zero: value === 0n };
}

// hexDump returns the bytes in lines, and the cell of each. Like hexdump, it folds lines of zeros.
function hexDump(bytes) {
  const dump = element("pre"), cells = [];
  let folding = false;
  for (let at = 0; at < bytes.length; at += BYTES_A_LINE) {
    const line = [...bytes.subarray(at, at + BYTES_A_LINE)], blank = at > 0 && !line.some(b => b);
    if (blank && folding) continue;
    dump.append(element("span", "offset", blank ? "  …  zeros" : `${at}`.padStart(3) + " "));
    folding = blank;
    if (!blank) line.forEach((b, i) => dump.append(" ", cells[at + i] = element("span", b ? "" : "zero", hex(b, 2))));
    dump.append("\n");
  }
  return { dump, cells };
}

function fieldRow(name, f, cells) {
  const row = element("tr", f.zero ? "zero" : "", element("td", "", f.place), element("th", "", name), element("td", "", f.text));
  row.firstChild.title = "byte, or byte.bit:width";
  const light = on => cells.slice(f.first, f.last + 1).forEach(cell => cell.classList.toggle("lit", on));
  row.onmouseenter = () => light(true);
  row.onmouseleave = () => light(false);
  return row;
}

function structures(e) {
  if (!e.b) return [];
  const bytes = Uint8Array.from(atob(e.b), c => c.charCodeAt(0)), parts = e.p ?? [];
  const { dump, cells } = hexDump(bytes);
  const nodes = parts.flatMap(([index, offset]) => {
    const layout = layouts[index];
    const next = Math.min(bytes.length, ...parts.map(p => p[1]).filter(at => at > offset));
    const rows = (layout.fields ?? []).flatMap(field => {
      const f = fieldOf(layout, field, bytes, offset, next);
      return f ? [fieldRow(field.name, f, cells)] : [];
    });
    return [element("h3", "", layout.name), element("table", "", ...rows)];
  });
  return [...nodes, element("h3", "", "Bytes"), dump];
}

function steps(e, select) {
  const life = lifeOf(e);
  if (life.length < 2) return [];
  const first = Math.max(0, Math.min(life.indexOf(e) - STEPS_SHOWN / 2, life.length - STEPS_SHOWN));
  const items = life.slice(first, first + STEPS_SHOWN).map(step => {
    const button = element("button", step.e ? "trouble" : "", titleOf(step));
    if (step === e) button.setAttribute("aria-current", "step");
    button.onclick = () => select(step);
    return element("li", "", button);
  });
  return [element("h3", "", `The ${life.length} steps of request #${requestOf(e)}`), element("ol", "", ...items)];
}

function routeOf(e) {
  const from = parties[e.f], device = from.name || "rdma_cm";
  if (e.w === ACROSS) return `${from.name} → ${parties[e.o].name}`;
  if (!from.pid || e.w === INSIDE) return from.name;
  return e.w === DOWN ? `pid ${from.pid} → ${device}` : `${device} → pid ${from.pid}`;
}

// showDetail fills the panel. select is called with a step that the reader picks.
function showDetail(panel, e, select) {
  if (!e) return panel.replaceChildren(element("p", "", "No event is selected."));
  const state = parties[e.f].qpn > GSI_QPN && e.states[e.side];
  const facts = [`${hasPrograms ? "line" : "frame"} ${e.n}`, e.x && `${seconds(e)} s`, routeOf(e), state];
  panel.replaceChildren(
    element("p", "", facts.filter(Boolean).join(" · ")),
    element("h2", "", e.x),
    ...e.e ? [element("p", "note", element("b", "", `${e.e}: `), e.y ?? "")] : [],
    ...(e.d ?? []).map(detail => element("p", "detail", detail)),
    ...structures(e),
    ...steps(e, select));
}
