// The keys, the buttons and the search field.

const KEYS = {
  ArrowLeft: () => stepTest(-1),
  ArrowRight: () => stepTest(1),
  ArrowUp: () => stepLane(-1),
  ArrowDown: () => stepLane(1),
  "+": () => zoom(1 / 3),
  "=": () => zoom(1 / 3),
  "-": () => zoom(3),
  0: wholeRun,
  t: testsOnly,
  d: nextDeath,
  Enter: () => explain(deathAt(place)),
};
const BUTTONS = { "zoom-in": "+", "zoom-out": "-", "zoom-tests": "t", "zoom-all": "0", "next-death": "d" };

// The keys work on the buttons too, except the one that presses a button.
byId("figure").onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target === byId("find")) {
    if (key !== "Enter") return;
    event.preventDefault(); // or it would also press whatever takes the focus
    find(target.value);
  } else if (KEYS[key] && (target === charts || (target.matches("button") && key !== "Enter"))) {
    event.preventDefault();
    KEYS[key]();
  }
};

for (const [id, key] of Object.entries(BUTTONS)) {
  byId(id)?.addEventListener("click", (event) => {
    KEYS[key]();
    if (event.detail) charts.focus({ preventScroll: true }); // by a pointer; a key leaves the focus where it is
  });
}
