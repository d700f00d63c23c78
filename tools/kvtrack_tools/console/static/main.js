// Asks the console for each update in turn, and draws it.

import { offerActions } from "./actions.js";
import { ageMs, FRESH_MS, isFresh, now, renew, setCover } from "./freshness.js";
import { post, Refused } from "./page.js";
import { showMarkers } from "./markers.js";
import { showPanels, showTrouble } from "./panels.js";
import { drawPictures } from "./picture.js";
import { drawTraces } from "./traces.js";

const ANSWER_WAIT_MS = 2000;
const RETRY_MS = 500;
const LEAST_PERIOD_MS = 60;
const MV_CURRENT_S = 1.5;
const INTERVAL_SLACK = 1.1;

const shown = { view: null, at_s: 0, samples: [], pictures: {}, trouble: "Connecting to the console." };
let lockedOut = false;

function take(news, asked) {
  if (!news.view) {
    shown.trouble = news.trouble;
    return;
  }
  const kept = news.view.subject === shown.view?.subject ? shown : { samples: [], pictures: {} };
  const samples = kept.samples.concat(news.samples).filter((sample) => sample.at_s >= news.at_s - news.trace_s);
  Object.assign(shown, news, { samples, pictures: { ...kept.pictures, ...news.pictures } });
  renew(asked, 1000 * (news.at_s - news.asked_s), draw);
}

function draw() {
  const live = isFresh() && !shown.trouble;
  const kvCurrentS = Math.max(FRESH_MS / 1000, INTERVAL_SLACK * (shown.view?.fraction?.kv_interval_s ?? 0));
  const isCurrent = (picture, lastsS) => live && shown.at_s - picture?.at_s < lastsS;
  const current = { kv: isCurrent(shown.pictures.kv, kvCurrentS), mv: isCurrent(shown.pictures.mv, MV_CURRENT_S) };
  const state = { ...shown, live, current };
  showPanels(state);
  showMarkers(state);
  offerActions(state);
  drawPictures(state);
  drawTraces(state);
  showTrouble(state, ageMs(), lockedOut);
  setCover(live); // last, so that an error in drawing leaves the page covered
}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function ask() {
  const asked = now();
  try {
    take(await post("watch", { after_s: shown.at_s }, ANSWER_WAIT_MS), asked);
    lockedOut = false;
    return asked.steady + LEAST_PERIOD_MS;
  } catch (error) {
    shown.trouble = error instanceof Refused ? error.message : "The console does not answer.";
    lockedOut = error.status === 401;
    return performance.now() + RETRY_MS;
  }
}

document.addEventListener("visibilitychange", draw);
addEventListener("resize", draw);
addEventListener("hashchange", () => location.reload());
draw();
for (;;) {
  const next = document.hidden ? performance.now() + FRESH_MS / 2 : await ask();
  draw();
  await pause(next - performance.now());
}
