// Whether what is on the screen is under half a second old.
//
// The "no live data" cover is always on its way: an animation reveals it when the data expires, and each update only
// puts that off. The browser runs such an animation outside the page's script, so it also covers a frozen page.

export const FRESH_MS = 500;

const covers = [...document.querySelectorAll(".when-stale")].map((cover) =>
  cover.animate({ opacity: [0, 1] }, { duration: FRESH_MS, easing: "step-end", fill: "forwards" }),
);
let born = null;
let timer;

/** On two clocks, because the steady one stops while the computer sleeps and the other can be set back. */
export const now = () => ({ steady: performance.now(), wall: Date.now() });

export function ageMs() {
  return born ? Math.max(performance.now() - born.steady, Date.now() - born.wall) : Infinity;
}

export const isFresh = () => ageMs() < FRESH_MS && !document.hidden;

/** The data dates from `offsetMs` after the moment `asked`, or later. */
export function renew(asked, offsetMs, onExpiry) {
  born = { steady: asked.steady + offsetMs, wall: asked.wall + offsetMs };
  clearTimeout(timer);
  if (isFresh()) timer = setTimeout(onExpiry, FRESH_MS - ageMs() + 2);
}

export function setCover(live) {
  for (const cover of covers) {
    if (live) cover.startTime = born.steady;
    else cover.finish();
  }
}

setCover(false);
