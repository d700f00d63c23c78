// The words and figures. A measurement is shown only while it is live.

import { anglesInWords, AXES, byId, COUCH_LENGTHS, direction, element, fill, inWords, labelOf, NONE, signed, write } from "./page.js";

const HEADLINES = {
  permitted: "BEAM PERMITTED",
  grace: "WARNING\nBEAM PERMITTED",
  held: "BEAM HELD",
  idle: "BEAM HELD",
  stale: "",
};
const LYING = { HFS: "head first, supine", FFS: "feet first, supine", HFP: "head first, prone", FFP: "feet first, prone" };
const MOST_CAUSES = 3;

export function showPanels(state) {
  const live = state.live ? state.view : {};
  showHeader(state.view);
  showVerdict(state);
  showReadings(live);
  showWorst(live);
  showTracker(live, state.most_arc_deg);
  showCouch(live);
  showImaging(state.view, live);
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
  return causes.map(({ cause, action }) => [cause, action]);
}

function showReadings({ position_mm, interval95_mm, fraction }) {
  AXES.forEach((axis, k) => {
    const reading = byId(axis.name).querySelector(".reading");
    const [mm, reach] = [position_mm?.[k], interval95_mm?.[k]];
    const [low, high] = fraction?.gate.tolerance_mm[axis.name] ?? [];
    const beyond = Math.max(low - mm, mm - high);
    const warning = beyond > 0 ? "OUTSIDE" : beyond + reach > fraction?.gate.margin_mm ? "UNCERTAIN" : "";
    reading.classList.toggle("outside", Boolean(warning));
    write(reading.querySelector("b"), position_mm ? signed(mm, 1) : NONE);
    const words = position_mm ? `${Math.abs(mm) >= 0.05 ? direction(mm, axis) : ""} ±${reach.toFixed(1)}` : "";
    write(reading.querySelector("span"), `${words}\n${warning}`);
  });
}

function showWorst({ worst }) {
  write("worst", worst ? `${worst.total_mm.toFixed(1)} mm` : NONE);
  const terms = Object.entries(worst?.terms_mm ?? {}).map(([name, mm]) => `${name} ${mm.toFixed(1)}`);
  write("worst-basis", worst ? `${terms.join(" + ")}, on one axis` : "");
}

function showTracker({ state, tracker, fraction, error95_mm, rotation_deg }, mostArcDeg) {
  const arcDeg = fraction?.arc_needed_deg ?? 0;
  write("state", tracker ?? NONE);
  byId("learned").value = arcDeg > 0 ? 1 - arcDeg / mostArcDeg : Number(state === "tracking" || state === "lost");
  const limit = fraction?.gate.max_error95_mm ? `; limit ${fraction.gate.max_error95_mm}` : "";
  const error = error95_mm == null ? "" : `error95 ${error95_mm.toFixed(1)} mm${limit}`;
  write("learning", arcDeg > 0 ? `Depth needs about ${Math.ceil(arcDeg)}° more arc` : error);
  const turns = rotation_deg?.map((deg, k) => `${AXES[k].name.toUpperCase()} ${signed(deg, 1)}°`);
  write("rotation", turns ? `Rotation ${turns.join(", ")}` : "");
}

function showCouch({ fraction }) {
  const shift = fraction?.suggested_shift;
  for (const name in COUCH_LENGTHS) write(name, shift ? signed(shift[name], 2) : NONE);
  const moves = shift && `Moves the patient ${inWords(shift.shift_mm)}. From the ${shift.basis}.`;
  write("shift-words", moves || (fraction?.shift_withheld ?? ""));
  const moved = fraction?.couch_shifted_mm.some(Boolean);
  write("shifted", moved ? `Moved so far: ${inWords(fraction.couch_shifted_mm)}.` : "");
  const angles = fraction && anglesInWords(fraction.couch_angles);
  write("couch-angles", angles ? `Couch ${angles}.` : "");
}

/** What is laid out goes by the last view, so that nothing moves when the data goes stale. */
function showImaging(view, { fraction, breathing, image_wanted }) {
  byId("mv").hidden = !view?.portal;
  const trouble = view?.fraction?.mv?.trouble;
  byId("mv-trouble").hidden = !trouble;
  write("mv-trouble", trouble ? `${trouble.cause} ${trouble.action}` : "");
  byId("triggering").hidden = !view?.fraction?.kv_interval_s;
  byId("breathing").hidden = !view?.fraction?.breathing;
  const ageS = fraction?.last_image_age_s;
  const age = ageS == null ? "No image yet" : `Last image ${ageS.toFixed(1)} s ago`;
  write("last-image", fraction ? `${age}; kV every ${fraction.kv_interval_s} s` : "");
  byId("wanted").classList.toggle("on", Boolean(image_wanted));
  const reading = byId("breathing").querySelector(".reading");
  const silent = Boolean(fraction?.breathing) && breathing === null;
  reading.classList.toggle("outside", silent);
  write(reading.querySelector("span"), silent ? `SILENT ${Math.floor(fraction.breathing.age_s)} s` : fraction ? "signal" : "");
}
