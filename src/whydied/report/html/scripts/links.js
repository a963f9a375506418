// Going to a part of the page unfolds it, and takes the focus there. Back returns to where the reader was.

function reveal(hash) {
  const target = hash && byId(hash.slice(1));
  if (!target) return;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target.scrollIntoView();
  (target.querySelector(":scope > summary") ?? target).focus({ preventScroll: true });
}

/** What unfolds may push `origin` down the page, so the position that the browser would restore is of no use. */
function follow(hash, origin) {
  history.replaceState({ origin: origin.id, top: origin.getBoundingClientRect().top }, "");
  history.scrollRestoration = "manual";
  history.pushState({}, "", hash);
  history.scrollRestoration = "auto";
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
    scrollBy(0, origin.getBoundingClientRect().top - state.top);
    origin.focus({ preventScroll: true });
    history.scrollRestoration = "auto";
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
