// Finds the place that a point on the chart stands for.

const STEP_REACH = 4; // pixels

/** A mark within `reach` pixels wins, then the test that ran then, or that ended less than a pixel before. */
function locate(lane, time, reach = 5) {
  const distance = (mark) => Math.abs(mark.time - time);
  const [mark] = lane.marks.filter((mark) => distance(mark) <= reach * pixel()).sort((a, b) => distance(a) - distance(b));
  if (mark) return { lane, mark, time: mark.time };
  const test = lastBefore(lane.starts, time);
  return time <= lane.ends[test] + pixel() ? { lane, test, time } : { lane, time };
}

/** The steps of a line that are within reach of a time. */
function stepsNear({ times, values }, time) {
  const found = [], reach = STEP_REACH * pixel();
  for (let index = Math.max(lastBefore(times, time - reach) + 1, 1); times[index] <= time + reach; index++) {
    found.push({ time: times[index], before: values[index - 1], after: values[index] });
  }
  return found;
}

/** The lane whose line is nearest to a point, counting the upright of a step as part of its line. */
function nearestLane(plot, time, y) {
  const distance = ({ usage }) => {
    const line = usage[plot.resource];
    const values = [valueAt(line, time) ?? 0, ...stepsNear(line, time).flatMap(({ before, after }) => [before, after])];
    const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
    return Math.abs(clamp(y, toY(plot, high), toY(plot, low)) - y);
  };
  const alive = lanes.filter((lane) => lane.start <= time && time <= lane.end).map((lane) => [distance(lane), lane]);
  return alive.sort(([a, first], [b, second]) => a - b || second.ids.length - first.ids.length)[0]?.[1];
}

/** Usage is read as a test ends, so a step is drawn where the next test begins. It belongs to the one that ended. */
function locateStep(lane, resource, time) {
  const isLeak = ({ test }) => resource in (lane.leaks.get(test) ?? {});
  const rise = ({ before, after }) => after - before, distance = (step) => Math.abs(step.time - time);
  const [step] = stepsNear(lane.usage[resource], time)
    .map((step) => ({ ...step, test: testOfReading(lane, step.time) }))
    .sort((a, b) => isLeak(b) - isLeak(a) || (isLeak(a) ? 0 : rise(b) - rise(a)) || distance(a) - distance(b));
  return step && { lane, test: step.test, time: step.time };
}

const pointerX = (event) => clamp(event.clientX - charts.getBoundingClientRect().left, LEFT, width - RIGHT);

function placeUnder(event, reach) {
  const time = toTime(pointerX(event)), y = (svg) => event.clientY - svg.getBoundingClientRect().top;
  const plot = plots.findLast(({ svg }) => y(svg) >= 0);
  if (!plot) {
    const found = locate(lanes[clamp(Math.floor((y(byId("lanes")) - AXIS) / laneHeight), 0, lanes.length - 1)], time, reach);
    return found.mark ? found : (labels.get(document.elementFromPoint(event.clientX, event.clientY)) ?? found);
  }
  const lane = nearestLane(plot, time, y(plot.svg)) ?? place?.lane ?? lanes[0];
  const found = locate(lane, time, reach);
  return found.mark ? found : (locateStep(lane, plot.resource, time) ?? found);
}
