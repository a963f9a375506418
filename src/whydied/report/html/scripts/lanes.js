// Draws each process's tests.

const BARS = { passed: 0.56, skipped: 0.24, xfailed: 0.24, failed: 0.96, unfinished: 0.56 }; // as shares of a lane

const labels = new WeakMap(); // the death that each number on the drawing stands for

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
    if (laneHeight >= 10) drawLeaks(group, [...lane.leaks.keys()].map((test) => [atTest(lane, test).time, y - laneHeight / 2 + 6]));
  });
  drawMarks(svg, ({ lane }) => middle(lanes.indexOf(lane)));
  if (laneHeight < 10 || deaths.every(({ mark }) => mark.number === 1)) return;
  for (const death of deaths.filter(({ mark, time }) => !mark.tolerated && isInView(time))) {
    const at = { class: "number", x: toX(death.time) + 8, y: middle(lanes.indexOf(death.lane)) };
    labels.set(add(svg, "text", at, `#${death.mark.number}`), death);
  }
}
