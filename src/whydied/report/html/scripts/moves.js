// Zooming, and going from one place to another.

let selected = null; // the place that a key, a button or a click chose. The read-out returns to it when the pointer leaves.

function draw() {
  const before = width;
  width = Math.max(charts.clientWidth, LEFT + RIGHT + 1);
  if (width !== before) fitReadout();
  drawLanes();
  plots.forEach(drawPlot);
  point(place);
}

function view(start, span) {
  span = clamp(span, NARROWEST, duration);
  from = clamp(start, 0, duration - span);
  to = from + span;
  draw();
}

const wholeRun = () => view(0, duration);

/** Start-up and collection often take longer than all the tests. */
function testsOnly() {
  const busy = lanes.filter((lane) => lane.ids.length);
  if (!busy.length) return wholeRun();
  const fatal = deaths.filter(({ mark }) => !mark.tolerated);
  const times = [...busy.flatMap((lane) => [lane.starts[0], lane.ends.at(-1)]), ...fatal.map(({ time }) => time)];
  const start = times.reduce((a, b) => Math.min(a, b)), span = times.reduce((a, b) => Math.max(a, b)) - start;
  view(start - 0.04 * span, 1.08 * span);
}

/** What the pointer is on stays under it. Otherwise the selected place comes to the middle, if it is in view. */
function zoom(factor) {
  const span = (to - from) * factor, time = place && isInView(place.time) ? place.time : (from + to) / 2;
  view(place === selected ? time - span / 2 : time - (time - from) * factor, span);
}

function goTo(next) {
  point((selected = next));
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
  const current = place?.mark ?? selected?.mark;
  if (deaths.length) goTo(deaths[(deaths.findIndex(({ mark }) => mark === current) + 1) % deaths.length]);
}

function explain(mark) {
  if (mark && byId(mark.target)) follow(`#${mark.target}`, charts);
}

/** Goes to the next match. From the only one, there is nowhere to go but to its death. */
function find(text) {
  const wanted = text.trim().toLowerCase();
  if (!wanted) return;
  const matches = lanes.flatMap((lane) => lane.ids.flatMap((id, test) => (id.toLowerCase().includes(wanted) ? [atTest(lane, test)] : [])));
  if (!matches.length) return say("", "No test has that in its id.");
  const current = matches.findIndex(({ lane, test }) => lane === selected?.lane && test === selected.test);
  if (current === 0 && matches.length === 1) explain(deathAt(selected));
  else goTo(matches[(current + 1) % matches.length]);
}
