// Draws what timeline.py packed. Users' text reaches the page only through textContent.

const LEFT = 72, RIGHT = 26, AXIS = 20, PLOT = 96;
const NARROWEST = 0.001; // seconds
const BARS = { passed: 0.56, skipped: 0.24, xfailed: 0.24, failed: 0.96, unfinished: 0.56 }; // as shares of a lane
const NOUNS = { threads: "thread", files: "descriptor" };

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The data

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length); // Uint8Array.from is many times slower than this loop
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function sums(differences, unit) {
  let sum = 0;
  return differences.map((difference) => (sum += difference) * unit);
}

/** The index of the last of the sorted times that is not after `time`, or -1. */
function lastBefore(times, time) {
  let low = 0, high = times.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** A round number above the peak, whose half is round too. */
function roundUp({ resource, peak }) {
  const unit = resource !== "memory" ? 1 : peak < 800 * 2 ** 20 ? 2 ** 20 : 2 ** 30;
  const decade = unit * 10 ** Math.floor(Math.log10(Math.max(peak / unit, 1)));
  return decade * (decade > 1 ? [1.2, 1.6, 2, 3, 4, 6, 8, 10] : [2, 4, 6, 8, 10]).find((factor) => factor * decade > peak);
}

const [data, ids] = await Promise.all([unpack("data"), unpack("ids")]);
const { tick } = data;
const duration = Math.max(data.end * tick * 1.02, NARROWEST);
const readLine = (line, unit) => ({ times: sums(line?.times ?? [], tick), values: sums(line?.values ?? [], unit) });
const plots = data.plots.map((plot) => ({
  ...plot,
  top: plot.limit ?? roundUp(plot),
  total: readLine(plot.total, plot.unit),
  svg: byId(`plot-${plot.resource}`),
}));
const lanes = data.lanes.map((lane) => {
  const starts = sums(lane.starts, tick);
  return {
    ...lane,
    start: lane.start * tick,
    end: lane.end * tick,
    ids: ids.splice(0, starts.length),
    starts,
    ends: starts.map((start, test) => start + lane.lengths[test] * tick),
    usage: Object.fromEntries(plots.map(({ resource, unit }) => [resource, readLine(lane.usage[resource], unit)])),
    marks: lane.marks.map((mark) => ({ ...mark, time: mark.time * tick })),
    shapes: [],
  };
});
const deaths = lanes.flatMap((lane) => lane.marks.map((mark) => ({ lane, mark, time: mark.time })));
deaths.sort((a, b) => a.time - b.time);

const valueAt = (line, time) => line.values[lastBefore(line.times, time)];
const atTest = (lane, test) => ({ lane, test, time: (lane.starts[test] + lane.ends[test]) / 2 });

// Words

function size(bytes) {
  const [unit, name] = bytes >= 2 ** 30 ? [2 ** 30, "GiB"] : [2 ** 20, "MiB"];
  return `${+(bytes / unit).toFixed(1)} ${name}`;
}

const number = (value) => value.toLocaleString("en");
const quantity = (resource, value) => (resource === "memory" ? size(value) : number(value));
const amount = (resource, value) =>
  resource === "memory" ? size(value) : `${number(value)} ${NOUNS[resource]}${value === 1 ? "" : "s"}`;
const length = (seconds) => (seconds < 1 ? `${+(seconds * 1000).toPrecision(3)} ms` : clock(seconds, 1));

function clock(time, digits) {
  if (time < 60) return `${time.toFixed(digits)} s`;
  const text = new Date(Math.round(time * 10 ** digits) * 10 ** (3 - digits)).toISOString();
  const hours = time >= 3600 ? `${Math.floor(time / 3600)}:` : "";
  return hours + text.slice(14, digits ? 20 + digits : 19);
}

// Drawing

const charts = byId("charts");
const laneHeight = clamp(Math.floor(660 / lanes.length), 3, 22);
let from = 0, to = duration, width = 0;
let place = null; // what the read-out describes: {lane, time}, with a test or a mark when there is one

const toX = (time) => LEFT + ((time - from) / (to - from)) * (width - LEFT - RIGHT);
const toTime = (x) => clamp(from + ((x - LEFT) / (width - LEFT - RIGHT)) * (to - from), from, to);
const edge = (time) => toX(clamp(time, from, to));
const toY = (plot, value) => PLOT - 6 - (value / Math.max(plot.peak, plot.top, 1)) * (PLOT - 14);
const isInView = (time) => from <= time && time <= to;

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS(byId("lanes").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const path = (parent, kind, d) => add(parent, "path", { class: kind, d });

function gridTimes() {
  const least = ((to - from) * 90) / (width - LEFT - RIGHT);
  const decimal = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least)));
  const steps = least < 10 ? decimal : [15, 30, 60, 120, 300, 600, 900, 1800, 3600 * Math.ceil(least / 3600)];
  const step = steps.find((candidate) => candidate >= least);
  const digits = clamp(-Math.floor(Math.log10(step)), 0, 4);
  const times = [];
  for (let n = Math.ceil(from / step); n * step <= to; n++) times.push([n * step, clock(n * step, digits)]);
  return times;
}

function clear(svg, top, height) {
  svg.replaceChildren();
  svg.setAttribute("height", height);
  path(svg, "grid", gridTimes().map(([time]) => `M${toX(time)} ${top}V${height}`).join(""));
}

/** Every halo goes under every mark, since deaths come in crowds. */
function drawMarks(svg, heightOf) {
  const halos = add(svg, "g", {});
  for (const death of deaths.filter(({ time }) => isInView(time))) {
    const x = toX(death.time), y = heightOf(death);
    if (Number.isNaN(y)) continue; // a process that was never measured
    const cross = `M${x - 4} ${y - 4}l8 8m0-8l-8 8`;
    if (death.mark.tolerated) {
      path(svg, "tolerated", `M${x} ${y - 5}l5 5-5 5-5-5z`);
    } else {
      path(halos, "halo", cross);
      path(svg, "death", cross);
    }
  }
}

/** Tests too thin to tell apart join into one bar, so the work of painting is bounded by the pixels. */
function bars(lane) {
  const found = Object.fromEntries(Object.keys(BARS).map((outcome) => [outcome, []]));
  for (let test = Math.max(lastBefore(lane.starts, from), 0); lane.starts[test] <= to; test++) {
    if (lane.ends[test] < from) continue;
    const outcome = lane.outcomes[test] ?? "unfinished";
    const left = edge(lane.starts[test]), right = edge(lane.ends[test]);
    const last = found[outcome].at(-1);
    if (right - left >= 3) found[outcome].push([left, right - 1]);
    else if (last && left - last[1] < 0.5) last[1] = Math.max(last[1], right);
    else found[outcome].push([left, Math.max(right, left + (outcome === "failed" ? 2 : 1))]);
  }
  return found;
}

function drawLanes() {
  const svg = byId("lanes");
  const labelled = Math.ceil(10 / laneHeight);
  clear(svg, AXIS - 4, AXIS + lanes.length * laneHeight + 4);
  for (const [time, text] of gridTimes()) add(svg, "text", { class: "tick", x: toX(time), y: 12 }, text);
  const middle = (index) => AXIS + (index + 0.5) * laneHeight;
  lanes.forEach((lane, index) => {
    const group = add(svg, "g", {}), y = middle(index);
    lane.shapes = [group];
    add(group, "rect", { class: "band", y: y - laneHeight / 2, width, height: laneHeight });
    const kind = laneHeight < 13 ? "label tiny" : "label";
    if (index % labelled === 0) add(group, "text", { class: kind, x: LEFT - 8, y }, lane.name);
    path(group, "life", `M${edge(lane.start)} ${y}H${edge(lane.end)}`);
    for (const [outcome, spans] of Object.entries(bars(lane))) {
      const height = BARS[outcome] * laneHeight;
      path(group, outcome, spans.map(([left, right]) => `M${left} ${y - height / 2}H${right}v${height}H${left}z`).join(""));
    }
  });
  drawMarks(svg, ({ lane }) => middle(lanes.indexOf(lane)));
  if (laneHeight < 10 || deaths.every(({ mark }) => mark.number === 1)) return;
  for (const { lane, mark, time } of deaths.filter(({ mark, time }) => !mark.tolerated && isInView(time))) {
    add(svg, "text", { class: "number", x: toX(time) + 8, y: middle(lanes.indexOf(lane)) }, `#${mark.number}`);
  }
}

/** A line of steps. Each column of pixels keeps its lowest and highest value, so no spike is lost. */
function steps(plot, line, end) {
  const first = Math.max(lastBefore(line.times, from), 0);
  if (!(line.times[first] <= to) || end < from) return "";
  const y = (value) => toY(plot, value).toFixed(1);
  let d = `M${edge(line.times[first])} ${y(line.values[first])}`;
  for (let index = first + 1; line.times[index] <= to; ) {
    const x = Math.round(toX(line.times[index]));
    let low = Infinity, high = 0;
    for (; line.times[index] <= to && Math.round(toX(line.times[index])) === x; index++) {
      low = Math.min(low, line.values[index]);
      high = Math.max(high, line.values[index]);
    }
    d += `H${x}${low < high ? `V${y(low)}V${y(high)}` : ""}V${y(line.values[index - 1])}`;
  }
  return `${d}H${edge(end)}`;
}

function drawPlot(plot) {
  const { svg, resource, limit, top } = plot;
  clear(svg, 4, PLOT);
  for (const value of new Set([0, Math.round(top / 2), top])) {
    path(svg, "grid", `M${LEFT} ${toY(plot, value)}H${width - RIGHT}`);
    add(svg, "text", { class: "label", x: LEFT - 8, y: toY(plot, value) }, value ? quantity(resource, value) : "0");
  }
  if (limit !== null) path(svg, "limit", `M${LEFT} ${toY(plot, limit)}H${width - RIGHT}`);
  path(svg, "total", steps(plot, plot.total, plot.total.times.at(-1)));
  for (const lane of lanes) lane.shapes.push(path(svg, "usage", steps(plot, lane.usage[resource], lane.end)));
  drawMarks(svg, ({ lane, time }) => toY(plot, valueAt(lane.usage[resource], time)));
}

function draw() {
  width = Math.max(charts.clientWidth, LEFT + RIGHT + 1);
  drawLanes();
  plots.forEach(drawPlot);
  point(place);
}

// The read-out

function subject({ lane, time, test, mark }) {
  if (mark) return `${mark.tolerated ? "Tolerated" : "Died"}: ${mark.text}`;
  if (test !== undefined) return lane.ids[test];
  if (time < lane.start) return "(not started yet)";
  if (time > lane.end) return "(ended)";
  const [since, phase] = lane.phases.findLast(([start]) => start * tick <= time) ?? [-Infinity, "startup"];
  return lane.starts[lastBefore(lane.starts, time)] >= since * tick ? "(between tests)" : `(${phase.replace("-", " ")})`;
}

/** For a test: what the process held after it, and how much of that the test added. */
function usage({ lane, time, test }, resource) {
  const line = lane.usage[resource];
  if (test === undefined && (time < lane.start || time > lane.end)) return null;
  const value = valueAt(line, test === undefined ? time : lane.ends[test] + 1.5 * tick);
  if (value === undefined) return null;
  const change = test === undefined ? 0 : value - (valueAt(line, lane.starts[test] + tick / 2) ?? value);
  return amount(resource, value) + (change ? ` (${change > 0 ? "+" : "\u2212"}${quantity(resource, Math.abs(change))})` : "");
}

function particulars(place) {
  const { lane, time, test } = place;
  const outcome = test !== undefined && `${lane.outcomes[test] ?? "never ended"}, ${length(lane.ends[test] - lane.starts[test])}`;
  const who = lane.pid ? `${lane.name}, pid ${lane.pid}` : lane.name;
  const parts = [who, `at ${clock(time, 2)}`, outcome, ...plots.map(({ resource }) => usage(place, resource))];
  return parts.filter(Boolean).join(" \u00b7 ");
}

function say(first, second = "") {
  byId("subject").textContent = first;
  byId("particulars").textContent = second;
}

function point(next) {
  for (const shape of place?.lane.shapes ?? []) shape.classList.remove("current");
  place = next;
  byId("cursor").hidden = !place || !isInView(place.time);
  if (!place) return say("", "Point at a lane or a line to see its test.");
  for (const shape of place.lane.shapes) shape.classList.add("current");
  byId("cursor").style.left = `${toX(place.time)}px`;
  say(subject(place), particulars(place));
}

/** A mark within a few pixels wins, then the test that ran then, or that ended less than a pixel before. */
function locate(lane, time) {
  const pixel = (to - from) / (width - LEFT - RIGHT);
  const mark = lane.marks.find((mark) => Math.abs(mark.time - time) <= 5 * pixel);
  if (mark) return { lane, mark, time: mark.time };
  const test = lastBefore(lane.starts, time);
  return time <= lane.ends[test] + pixel ? { lane, test, time } : { lane, time };
}

/** In a plot, the lane whose line is nearest. */
function laneUnder(event, time) {
  const y = (svg) => event.clientY - svg.getBoundingClientRect().top;
  const plot = plots.findLast(({ svg }) => y(svg) >= 0);
  if (!plot) return lanes[clamp(Math.floor((y(byId("lanes")) - AXIS) / laneHeight), 0, lanes.length - 1)];
  const height = y(plot.svg);
  const distance = (lane) => Math.abs(toY(plot, valueAt(lane.usage[plot.resource], time) ?? 0) - height);
  const alive = lanes.filter((lane) => lane.start <= time && time <= lane.end);
  return alive.sort((a, b) => distance(a) - distance(b) || b.ids.length - a.ids.length)[0] ?? place?.lane ?? lanes[0];
}

// Moving about

function view(start, span) {
  span = clamp(span, NARROWEST, duration);
  from = clamp(start, 0, duration - span);
  to = from + span;
  draw();
}

function zoom(factor) {
  const centre = place && isInView(place.time) ? place.time : (from + to) / 2;
  view(centre - (centre - from) * factor, (to - from) * factor);
}

function goTo(next) {
  point(next);
  if (!isInView(next.time)) view(next.time - (to - from) / 2, to - from);
}

function stepTest(step) {
  const { lane, time, test } = place ?? { lane: lanes.find((lane) => lane.ids.length) ?? lanes[0], time: -1 };
  const next = test === undefined ? lastBefore(lane.starts, time) + Math.max(step, 0) : test + step;
  if (lane.ids.length) goTo(atTest(lane, clamp(next, 0, lane.ids.length - 1)));
}

function stepLane(step) {
  const index = place ? clamp(lanes.indexOf(place.lane) + step, 0, lanes.length - 1) : 0;
  goTo(locate(lanes[index], place?.time ?? (from + to) / 2));
}

function nextDeath() {
  if (deaths.length) goTo(deaths[(deaths.findIndex(({ mark }) => mark === place?.mark) + 1) % deaths.length]);
}

function explain() {
  const card = place?.mark && byId(`death-${place.mark.number}`);
  if (!card) return;
  card.open = true;
  card.scrollIntoView();
  card.querySelector(":scope > summary")?.focus();
}

function find(text) {
  const wanted = text.toLowerCase();
  const matches = lanes.flatMap((lane) => lane.ids.flatMap((id, test) => (id.toLowerCase().includes(wanted) ? [atTest(lane, test)] : [])));
  if (!matches.length) return say("", "No test has that in its id.");
  goTo(matches[(matches.findIndex(({ lane, test }) => lane === place?.lane && test === place.test) + 1) % matches.length]);
}

const wholeRun = () => view(0, duration);
const KEYS = {
  ArrowLeft: () => stepTest(-1),
  ArrowRight: () => stepTest(1),
  ArrowUp: () => stepLane(-1),
  ArrowDown: () => stepLane(1),
  "+": () => zoom(1 / 3),
  "=": () => zoom(1 / 3),
  "-": () => zoom(3),
  0: wholeRun,
  d: nextDeath,
  Enter: explain,
};

charts.onkeydown = (event) => {
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
};

let anchor = null; // where a drag began
const pointerX = (event) => clamp(event.clientX - charts.getBoundingClientRect().left, LEFT, width - RIGHT);

charts.onpointermove = (event) => {
  const x = pointerX(event);
  point(locate(laneUnder(event, toTime(x)), toTime(x)));
  if (anchor === null) return;
  byId("selection").hidden = false;
  Object.assign(byId("selection").style, { left: `${Math.min(anchor, x)}px`, width: `${Math.abs(x - anchor)}px` });
};
charts.onpointerdown = (event) => {
  if (event.button !== 0) return;
  anchor = pointerX(event);
  charts.setPointerCapture(event.pointerId);
  charts.onpointermove(event);
};
charts.onpointerup = (event) => {
  if (anchor === null) return;
  const [left, right] = [anchor, pointerX(event)].sort((a, b) => a - b);
  if (right - left > 5) view(toTime(left), toTime(right) - toTime(left));
  else if (event.pointerType === "mouse") explain();
};
charts.onlostpointercapture = () => {
  anchor = null;
  byId("selection").hidden = true;
};
charts.ondblclick = byId("zoom-all").onclick = wholeRun;
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("next-death")?.addEventListener("click", nextDeath);
byId("find").onkeydown = (event) => {
  if (event.key === "Enter") find(event.target.value);
};

byId("readout").classList.toggle("tall", lanes.some((lane) => lane.ids.some((id) => id.length > 120)));
byId("undrawn").hidden = true;
byId("figure").hidden = false;
place = deaths.find(({ mark }) => !mark.tolerated) ?? null;
draw();
new ResizeObserver(() => charts.clientWidth !== width && draw()).observe(charts);
