// Pointing, clicking, tapping and dragging.

const FINGER_REACH = 16; // pixels
let anchor = null; // where a drag began
let isClick = false;

const pointed = (event) => placeUnder(event, event.pointerType === "touch" ? FINGER_REACH : undefined);

charts.onpointermove = (event) => {
  point(pointed(event));
  if (anchor === null) return;
  const x = pointerX(event);
  byId("selection").hidden = false;
  Object.assign(byId("selection").style, { left: `${Math.min(anchor, x)}px`, width: `${Math.abs(x - anchor)}px` });
};
charts.onpointerleave = () => point(selected);
charts.onpointerdown = (event) => {
  if (event.button !== 0) return;
  anchor = pointerX(event);
  charts.setPointerCapture(event.pointerId);
  charts.onpointermove(event);
};
charts.onpointerup = (event) => {
  if (anchor === null) return;
  const [left, right] = [anchor, pointerX(event)].sort((a, b) => a - b);
  isClick = right - left <= 5;
  if (isClick) goTo(pointed(event));
  else view(toTime(left), toTime(right) - toTime(left));
};
// A tap's click comes after its pointerup, and would land on whatever a scroll had brought under the finger.
charts.onclick = () => isClick && explain(place?.mark);
charts.onlostpointercapture = () => {
  anchor = null;
  byId("selection").hidden = true;
};
charts.ondblclick = wholeRun;
