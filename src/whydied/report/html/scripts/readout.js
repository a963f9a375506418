// Describes a place: {lane, time}, with a test or a mark when there is one.

const LONGEST_ID = 300;
let place = null;

const shortened = (id) => (id.length <= LONGEST_ID ? id : `${id.slice(0, LONGEST_ID / 2)}\u2026${id.slice(1 - LONGEST_ID / 2)}`);

function subject({ lane, time, test, mark }) {
  if (mark) return `${mark.tolerated ? "Tolerated" : "Died"}: ${mark.text}`;
  if (test !== undefined) return shortened(lane.ids[test]);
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
  const outcome = test !== undefined && `${lane.outcomes[test] ?? (deathAt(place) ? "died" : "never ended")}, ${length(lane.ends[test] - lane.starts[test])}`;
  const who = lane.pid ? `${lane.name}, pid ${lane.pid}` : lane.name;
  const leaked = lane.leaks.has(test) && `leaked ${Object.values(lane.leaks.get(test)).join(", ")}`;
  const parts = [who, `at ${clock(time, 2)}`, outcome, leaked, ...plots.map(({ resource }) => usage(place, resource))];
  return parts.filter(Boolean).join(" \u00b7 ");
}

function say(first, second = "") {
  byId("subject").textContent = first;
  byId("particulars").textContent = second;
}

/** Makes it as tall as its longest text needs at this width, so that the drawing does not move under the pointer. */
function fitReadout() {
  const longest = (texts) => texts.reduce((a, b) => (b.length > a.length ? b : a), "");
  const tests = lanes.flatMap((lane) => [...lane.leaks.keys(), lane.ids.length - 1].filter((test) => test >= 0).map((test) => atTest(lane, test)));
  const ids = lanes.map((lane) => shortened(longest(lane.ids)));
  const { style } = byId("readout");
  style.minHeight = "";
  say(longest([...ids, ...deaths.map(subject), "(between tests)"]), `${longest([...tests, ...deaths].map(particulars))} (+000.0 MiB) (+000) (+000)`);
  style.minHeight = `${Math.ceil(byId("readout").getBoundingClientRect().height)}px`;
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
