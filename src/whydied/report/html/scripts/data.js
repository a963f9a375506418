// Unpacks what timeline.py packed.

const NARROWEST = 0.001; // seconds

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
  const unit = !resource.endsWith("memory") ? 1 : peak < 800 * 2 ** 20 ? 2 ** 20 : 2 ** 30;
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
    leaks: new Map(lane.leaks),
    shapes: [],
  };
});
const deaths = lanes.flatMap((lane) => lane.marks.map((mark) => ({ lane, mark, time: mark.time })));
deaths.sort((a, b) => a.time - b.time);

const valueAt = (line, time) => line.values[lastBefore(line.times, time)];
const atTest = (lane, test) => ({ lane, test, time: (lane.starts[test] + lane.ends[test]) / 2 });

/** Of a place: its mark, or the one that ended its test. */
function deathAt(place) {
  const { lane, test, mark } = place ?? {};
  return mark ?? (lane && test === lane.ids.length - 1 && !lane.outcomes[test] ? lane.marks.at(-1) : undefined);
}

/** The test during which, or at whose end, a reading was taken. The next test may begin within the same tick. */
function testOfReading(lane, time) {
  const test = lastBefore(lane.starts, time - tick / 2);
  return time <= lane.ends[test] + 1.5 * tick ? test : undefined;
}
