// The words and figures. A measurement is shown only while it is live.

import { AXES, byId, direction, element, fill, inWords, labelOf, NONE, signed, write } from "./page.js";

const HEADLINES = {
  permitted: "BEAM PERMITTED",
  grace: "WARNING\nBEAM PERMITTED",
  held: "BEAM HELD",
  idle: "BEAM HELD",
  stale: "",
};
const LYING = { HFS: "head first, supine", FFS: "feet first, supine", HFP: "head first, prone", FFP: "feet first, prone" };
const STATES = { searching: "Searching", learning: "Learning", tracking: "Tracking", lost: "Target lost" };
const MOST_CAUSES = 3;

export function showPanels(state) {
  const live = state.live ? state.view : {};
  showHeader(state.view);
  showVerdict(state);
  showReadings(live);
  showWorst(live);
  showTracker(live, state.most_arc_deg);
  showCouch(live);
  showMarkers(state);
  const latency = state.live && state.latency_ms;
  const figures = latency && `${latency.median.toFixed(1)} ms, worst ${latency.worst.toFixed(1)}`;
  write("latency", latency ? `Latency ${figures}; budget ${live.budget_ms}` : "");
}

/** While the data is live, this is what a page that then froze would have to say. */
export function showTrouble({ live, trouble }, ageMs, lockedOut) {
  const age = !live && ageMs >= 1000 && ageMs < Infinity ? ` The last was ${Math.floor(ageMs / 1000)} s ago.` : "";
  write("trouble", live ? "This page has stopped updating." : trouble || `Updates are late.${age}`);
  const action = lockedOut ? "Open the address that kvtrack console printed." : "Check the beam at the linac.";
  write("trouble-action", `Do not rely on this display. ${action}`);
  byId("stale").ariaHidden = String(live);
  byId("stale").role = live ? null : "alert";
}

function showHeader(view) {
  const fraction = view?.fraction;
  const without = view?.interrupted ? `Interrupted: ${labelOf(view.interrupted)}` : view ? "No plan loaded" : "kvtrack";
  write("label", fraction ? labelOf(fraction) : without);
  write("lying", fraction ? LYING[fraction.patient_position] : "");
  byId("simulated").hidden = !view?.simulated;
  byId("mode").hidden = !view;
  write("mode", view ? `${view.mode.toUpperCase()} MODE` : "");
}

function showVerdict({ live, view }) {
  const beam = !live ? "stale" : view.fraction || view.interrupted ? view.beam : "idle";
  document.body.dataset.beam = beam;
  write("beam", HEADLINES[beam]);
  const all = live ? reasons(view) : [];
  const rows = all.slice(0, MOST_CAUSES).map(([why, what]) => element("p", element("b", why), " ", what));
  if (all.length > MOST_CAUSES) rows.push(element("p", `And ${all.length - MOST_CAUSES} more: see kvtrack ctl status.`));
  byId("causes").dataset.count = all.length > 2 ? "many" : all.length;
  fill(byId("causes"), rows);
}

function reasons({ beam, causes, fraction, interrupted }) {
  if (interrupted) {
    const stopped = interrupted.stopped.slice(11, 16);
    return [[`A fraction was interrupted at ${stopped}.`, "Continue it if that patient is still on the couch, or load a plan."]];
  }
  if (beam === "permitted") return [["The target is tracked inside the gate.", ""]];
  if (beam === "grace") {
    const left = Math.max(0, fraction.grace_left_s).toFixed(1);
    return [["The target is outside the gate.", `The beam will be held in ${left} s unless it returns.`]];
  }
  const arc = fraction?.arc_needed_deg > 0 ? `about ${Math.ceil(fraction.arc_needed_deg)}° more` : null;
  return causes.map(({ cause, action }) => [cause, arc ? action.replace("as far as status asks", arc) : action]);
}

function showReadings({ position_mm, fraction }) {
  AXES.forEach((axis, k) => {
    const reading = byId(axis.name).querySelector(".reading");
    const mm = position_mm?.[k];
    const [low, high] = fraction?.gate.tolerance_mm[axis.name] ?? [];
    const outside = mm < low || mm > high;
    reading.classList.toggle("outside", outside);
    write(reading.querySelector("b"), position_mm ? signed(mm, 1) : NONE);
    const words = Math.abs(mm) >= 0.05 ? direction(mm, axis) : "";
    write(reading.querySelector("span"), outside ? `${words}\nOUTSIDE` : words);
  });
}

function showWorst({ worst, fraction }) {
  write("worst", worst ? `${worst.total_mm.toFixed(1)} mm` : NONE);
  const sum = worst && `${worst.basis} ${worst.limit_mm.toFixed(1)} + error95 ${worst.error95_mm.toFixed(1)}, on one axis`;
  write("worst-basis", sum || (fraction ? "Nothing: the target is not tracked" : ""));
}

function showTracker({ state, causes, fraction, error95_mm, rotation_deg }, mostArcDeg) {
  const arcDeg = fraction?.arc_needed_deg ?? 0;
  write("state", !fraction ? NONE : causes[0]?.name === "frames_stopped" ? "Waiting for kV" : STATES[state]);
  byId("learned").value = arcDeg > 0 ? 1 - arcDeg / mostArcDeg : Number(state === "tracking" || state === "lost");
  const error = error95_mm == null ? "" : `error95 ${error95_mm.toFixed(1)} mm; limit ${fraction.gate.max_error95_mm}`;
  write("learning", arcDeg > 0 ? `Needs ${Math.ceil(arcDeg)}° more arc, with kV only` : error);
  const turns = rotation_deg?.map((deg, k) => `${AXES[k].name.toUpperCase()} ${signed(deg, 0)}°`);
  write("rotation", turns ? `Rotation about ${turns.join(", ")}` : "");
}

function showCouch({ fraction }) {
  const shift = fraction?.suggested_shift;
  for (const name of ["vrt_cm", "lng_cm", "lat_cm"]) write(name, shift ? signed(shift[name], 2) : NONE);
  const waiting = fraction ? "None until the target's resting place is known." : "";
  write("shift-words", shift ? `Moves the patient ${inWords(shift.shift_mm)}. From the ${shift.basis}.` : waiting);
  const moved = fraction?.couch_shifted_mm.some(Boolean);
  write("shifted", moved ? `Moved so far: ${inWords(fraction.couch_shifted_mm)}.` : "");
}

function showMarkers({ view, picture, imaging }) {
  const { scores = [], excluded = [], left_out: leftOut = [] } = view?.fraction ?? {};
  const rows = scores.map((score, k) => {
    const seen = imaging && picture.found[k] && score !== null;
    const unused = (excluded.includes(k + 1) && "excluded") || (leftOut.includes(k + 1) && "left out");
    const words = unused || (seen ? score.toFixed(2) : imaging ? "unseen" : NONE);
    return element("li", element("b", `${k + 1}:`), words);
  });
  fill(byId("markers"), rows);
}
