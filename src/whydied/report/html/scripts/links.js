// Going to a part of the page unfolds it, and takes the focus there. Back returns to where the reader was.

function unfold(hash) {
  const target = hash && byId(hash.slice(1));
  if (!target) return null;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  return target;
}

function reveal(hash) {
  const target = unfold(hash);
  if (!target) return;
  target.scrollIntoView();
  (target.querySelector(":scope > summary") ?? target).focus({ preventScroll: true });
}

const putAt = (top, element) => scrollBy(0, element.getBoundingClientRect().top - top);

/** What unfolds may push `origin` down the page, so that is made up for before the browser saves the position. */
function follow(hash, origin) {
  const { top } = origin.getBoundingClientRect();
  unfold(hash);
  putAt(top, origin);
  history.replaceState({ origin: origin.id, top }, "");
  history.pushState({}, "", hash);
  reveal(hash);
}

/** An entry of the history has no state if the reader has only just typed its address. */
function arrive() {
  const { state } = history;
  history.replaceState({}, "");
  if (!state) return reveal(location.hash);
  if (!state.origin) return;
  const origin = byId(state.origin);
  // The browser moves the focus itself just after the event.
  setTimeout(() => {
    putAt(state.top, origin);
    origin.focus({ preventScroll: true });
  });
}

addEventListener("popstate", arrive);

for (const link of document.querySelectorAll("a[href^='#']")) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    follow(link.hash, link.closest("[id]"));
  };
}

history.replaceState({}, "");
reveal(location.hash);
