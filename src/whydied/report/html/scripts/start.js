// Shows the timeline, with the first death selected.

byId("undrawn").hidden = true;
byId("figure").hidden = false;
place = selected = deaths.find(({ mark }) => !mark.tolerated) ?? null;
testsOnly();
reveal(location.hash); // the drawing has moved all that is below it
new ResizeObserver(() => charts.clientWidth !== width && draw()).observe(charts);
