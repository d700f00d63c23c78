// The operator's commands. Each is begun for one fraction, names it, and is dropped if another takes its place.

import { byId, element, inWords, labelOf, post, Refused, signed, write } from "./page.js";
import { clickedPixel, clicks, noteClick } from "./picture.js";

const COMMAND_WAIT_MS = 25000;
const OUTCOME_STAYS_MS = 20000;
const MOST_CLICK_TURN_DEG = 30;
const COUCH_AXES = ["vrt_cm", "lng_cm", "lat_cm"];

const [dialog, form] = [byId("dialog"), byId("form")];
let state = { view: null };
/** The open dialog's `record` and `request`, which makes the request from the form. */
let asking = null;
/** While re-locking, the markers still to be clicked. */
let toClick = null;
let sending = false;
/** What came of the last action. One that was done has a `record`, and is true only while the page shows that. */
let outcome = null;

export function offerActions(next) {
  const changed = state.view && next.view.subject !== state.view.subject;
  state = next;
  if (changed) {
    if (!sending && (dialog.open || toClick)) report("Cancelled: the fraction has changed.");
    dialog.close();
    stopRelocking();
  }
  const ready = state.live && !sending;
  const { fraction, interrupted } = state.view ?? {};
  const offered = {
    load: true,
    continue: interrupted,
    couch: fraction && !fraction.couch_in_frames,
    exclude: fraction && markersInUse().length > 1,
    relock: fraction,
    resume: fraction && (fraction.awaiting_resume || fraction.gate.grace_s),
    end: fraction || interrupted,
    confirm: true,
    "relock-send": true,
  };
  for (const [id, possible] of Object.entries(offered)) byId(id).disabled = !(ready && possible);
  byId("continue").hidden = !interrupted;
  byId("resume").classList.toggle("primary", state.view?.causes[0]?.name === "awaiting_resume");
  showRelocking();
  showOutcome();
}

function markersInUse() {
  const { scores, excluded } = state.view.fraction;
  return [...scores.keys()].filter((marker) => !excluded.includes(marker + 1));
}

function report(words, record) {
  outcome = { words, record, until: performance.now() + OUTCOME_STAYS_MS };
  showOutcome();
}

function showOutcome() {
  const refused = outcome?.record === undefined;
  const stands = performance.now() < outcome?.until && (refused || (state.live && outcome.record === state.view.record));
  write("outcome", stands ? outcome.words : "");
  byId("outcome").classList.toggle("refused", refused);
}

const inPlainWords = (error) =>
  error instanceof Refused ? error.message : "The console did not answer. Check whether it was done before trying again.";

async function send(request, record) {
  sending = true;
  offerActions(state);
  try {
    const reply = await post("command", { request: { ...request, record }, seen_s: state.at_s }, COMMAND_WAIT_MS);
    report(reply.done, reply.record);
    dialog.close();
  } catch (error) {
    report(inPlainWords(error));
    write("refusal", inPlainWords(error));
  }
  sending = false;
}

function ask({ question, whom = state.view.fraction, detail, verb, fields, request }) {
  asking = { record: state.view.record, request };
  outcome = null;
  form.reset();
  for (const set of form.querySelectorAll("fieldset")) set.hidden = set.disabled = set.id !== fields;
  const words = { question, whom: labelOf(whom), detail, confirm: verb, refusal: "" };
  for (const [id, text] of Object.entries(words)) write(id, text);
  dialog.showModal();
}

form.onsubmit = (event) => {
  event.preventDefault();
  const request = asking.request(new FormData(form));
  if (request) send(request, asking.record);
};
byId("cancel").onclick = () => dialog.close();
dialog.onclose = () => dialog.open || ["whom", "detail"].forEach((id) => write(id, ""));

byId("load").onclick = () => byId("plan-file").click();
byId("plan-file").onchange = async ({ target }) => {
  const [file] = target.files;
  try {
    const plan = await post("read-plan", file, COMMAND_WAIT_MS);
    const open = state.view.fraction ?? state.view.interrupted;
    const gate = plan.gate ? "its own gate" : "the site's gate";
    ask({
      question: "Load this plan?",
      whom: plan,
      detail: `Markers: ${plan.markers.length}. Lying ${plan.patient_position}, with ${gate}.` +
        (open ? `\nThis ends the fraction of: ${labelOf(open)}` : ""),
      verb: "Load plan",
      request: () => ({ command: "load-plan", plan }),
    });
  } catch (error) {
    report(error instanceof Refused ? error.message : "The plan file could not be sent to the console.");
  }
  target.value = "";
};

byId("continue").onclick = () => {
  const { interrupted } = state.view;
  const moved = interrupted.couch_shifted_mm.some(Boolean) ? inWords(interrupted.couch_shifted_mm) : "";
  ask({
    question: "Continue the interrupted fraction?",
    whom: interrupted,
    detail: `It stopped at ${interrupted.stopped.replace("T", " ")}. Check that this patient is still on the couch.` +
      (moved && `\nThe couch had moved the patient ${moved}.`),
    verb: "Continue",
    request: () => ({ command: "continue" }),
  });
};

byId("couch").onclick = () => {
  const last = state.view.fraction.couch_readout;
  const entered = last && COUCH_AXES.map((name) => `${name.slice(0, 3).toUpperCase()} ${signed(last[name], 2)}`);
  ask({
    question: "Enter the couch position or shift",
    detail: entered
      ? `The last position entered was ${entered.join(", ")} cm.`
      : "No position has been entered yet, so a position is only noted as the starting point. A change counts as a shift.",
    verb: "Enter",
    fields: "couch-fields",
    request: couchRequest,
  });
};

/** Read here because a number field drops a decimal comma, which would make 0,5 cm into 5. */
function couchRequest(entries) {
  const entry = entries.get("entry");
  const request = { command: "couch", relative: entry === "change", start: entry === "start" };
  for (const name of COUCH_AXES) {
    const text = entries.get(name).trim().replace("−", "-").replace(",", ".") || (request.relative ? "0" : "");
    if (!/^[-+]?(\d+\.?\d*|\.\d+)$/.test(text)) {
      write("refusal", `${name.slice(0, 3).toUpperCase()} needs a number in centimetres, such as 12.5 or −0.3.`);
      return null;
    }
    request[name] = Number(text);
  }
  return request;
}

byId("exclude").onclick = () => {
  const choices = markersInUse().map((marker) => element("option", marker + 1));
  byId("marker-choice").replaceChildren(new Option("Choose", ""), ...choices);
  ask({
    question: "Exclude a marker?",
    detail: "It is left out for the rest of this fraction. That cannot be undone.",
    verb: "Exclude",
    fields: "marker-fields",
    request: (entries) => ({ command: "exclude-marker", marker: Number(entries.get("marker")) }),
  });
};

byId("resume").onclick = () =>
  ask({
    question: "Resume?",
    detail: "Check the patient first. The beam may then come on whenever the target is tracked inside the gate.",
    verb: "Resume",
    request: () => ({ command: "resume" }),
  });

byId("end").onclick = () =>
  ask({
    question: "End this fraction?",
    whom: state.view.fraction ?? state.view.interrupted,
    detail: "The beam is held and all that was learned is forgotten. The fraction cannot be continued.",
    verb: "End fraction",
    request: () => ({ command: "end" }),
  });

function stopRelocking() {
  toClick = null;
  clicks.clear();
}

function showRelocking() {
  const turned = ({ angleDeg }) => Math.abs(((((state.picture.kv_angle_deg - angleDeg) % 360) + 540) % 360) - 180);
  if ([...clicks.values()].some((click) => turned(click) > MOST_CLICK_TURN_DEG)) {
    report("The gantry has turned too far since the first click. Click the markers again.");
    stopRelocking();
    toClick = markersInUse();
  }
  byId("relocking").hidden = !toClick;
  byId("picture").classList.toggle("picking", Boolean(toClick?.length));
  if (!toClick) return;
  const next = toClick.length ? `Click marker ${toClick[0] + 1}.` : "Check the squares.";
  write("relock-prompt", `${next} Re-locking holds the beam.`);
  write("relock-send", clicks.size ? `Re-lock on ${clicks.size} clicked` : "Search with no clicks");
  byId("relock-skip").disabled = !toClick.length;
}

byId("relock").onclick = () => {
  clicks.clear();
  toClick = markersInUse();
  showRelocking();
  byId("imaging").scrollIntoView({ block: "center" });
};
byId("picture").onclick = (event) => {
  if (toClick?.length && noteClick(event, toClick[0])) toClick.shift();
};
byId("relock-skip").onclick = () => toClick?.shift();
byId("relock-cancel").onclick = stopRelocking;
byId("relock-send").onclick = () => {
  if (!toClick) return;
  const pixels = [...clicks.keys()].map((marker) => [marker + 1, clickedPixel(state.picture, marker)]);
  stopRelocking();
  send({ command: "relock", pixels: Object.fromEntries(pixels) }, state.view.record);
};
