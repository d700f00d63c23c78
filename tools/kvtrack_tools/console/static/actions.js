// The operator's commands. Each is begun for one fraction, names it, and is dropped if another takes its place.

import { couchRequest, prepareCouch } from "./couch.js";
import { markerState } from "./markers.js";
import { byId, element, inWords, labelOf, post, Refused, write } from "./page.js";
import { clickedPixel, clicks, noteClick } from "./picture.js";

const COMMAND_WAIT_MS = 25000;
const OUTCOME_STAYS_MS = 20000;
const MOST_CLICK_TURN_DEG = 30;
const FRACTION_CHANGED = "Cancelled: the fraction has changed.";

const [dialog, form] = [byId("dialog"), byId("form")];
let state = { view: null };
/** The open dialog's `record` and `request`, which makes the request from the form. */
let asking = null;
/** While re-locking, the markers still to be clicked. */
let toClick = null;
let sending = false;
/** What came of the last action. It stands only while the page shows the `record` that it is about, if any. */
let outcome = null;

export function offerActions(next) {
  const changed = state.view && next.view.subject !== state.view.subject;
  state = next;
  if (changed) {
    if (!sending && (dialog.open || toClick)) report(FRACTION_CHANGED, null);
    dialog.close();
    stopRelocking();
  }
  for (const [id, why] of Object.entries(whyDisabled())) {
    byId(id).disabled = Boolean(why);
    byId(id).dataset.why = why || "";
  }
  byId("continue").hidden = !state.view?.interrupted;
  byId("resume").classList.toggle("primary", state.view?.causes[0]?.name === "awaiting_resume");
  showRelocking();
  showMarkerChoices();
  showOutcome();
}

/** For each button, the words that it shows while it is off; nothing if it is on. */
function whyDisabled() {
  const { fraction, interrupted } = state.view ?? {};
  const busy = !state.live ? "no live data" : sending && "please wait";
  const idle = busy || (!fraction && "no plan loaded");
  const fewest = fraction?.gate.rotation_deg ? 3 : 1;
  return {
    load: busy,
    continue: busy,
    couch: idle || (fraction.couch_in_frames && "read from the frames"),
    exclude: idle || (markersInUse().length <= fewest && (fewest > 1 ? "the gate needs three" : "only one is in use")),
    relock: idle,
    resume: idle || (!fraction.awaiting_resume && !fraction.gate.grace_s && "not needed"),
    end: interrupted ? busy : idle,
    confirm: busy,
    "relock-send": busy,
  };
}

function markersInUse() {
  const { scores, excluded } = state.view.fraction;
  return [...scores.keys()].filter((marker) => !excluded.includes(marker + 1));
}

function report(words, record = state.view?.record, refused = true) {
  outcome = { words, record, refused, until: performance.now() + OUTCOME_STAYS_MS };
  showOutcome();
}

function showOutcome() {
  const stands = performance.now() < outcome?.until && [null, state.view?.record].includes(outcome.record) && (state.live || outcome.refused);
  write("outcome", stands ? outcome.words : "");
  byId("outcome").classList.toggle("refused", Boolean(outcome?.refused));
}

const inPlainWords = (error) =>
  error instanceof Refused ? error.message : "The console did not answer. Check whether it was done before trying again.";

async function send(request, record) {
  sending = true;
  offerActions(state);
  try {
    const reply = await post("command", { request: { ...request, record }, seen_s: state.at_s }, COMMAND_WAIT_MS);
    report(reply.done, reply.record, false);
    dialog.close();
  } catch (error) {
    if (record === state.view.record || !(error instanceof Refused)) report(inPlainWords(error));
    else report(FRACTION_CHANGED, null);
    if (dialog.open) write("refusal", inPlainWords(error));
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
  try {
    send(asking.request(new FormData(form)), asking.record);
  } catch (error) {
    write("refusal", error.message);
  }
};
byId("cancel").onclick = () => dialog.close();
dialog.onclose = () => dialog.open || ["whom", "detail", "refusal"].forEach((id) => write(id, ""));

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
  const { fraction } = state.view;
  ask({
    question: "Enter a couch move",
    detail: prepareCouch(fraction),
    verb: "Enter",
    fields: "couch-fields",
    // With the count, so that the service refuses a change that another page has entered meanwhile.
    request: (entries) => ({ ...couchRequest(entries), couch_entries: fraction.couch_entries }),
  });
};

byId("exclude").onclick = () => {
  const choices = markersInUse().map((marker) => {
    const choice = Object.assign(element("input"), { type: "radio", name: "marker", value: marker + 1, required: true });
    return element("label", choice, ` Marker ${marker + 1}: `, element("span"));
  });
  byId("marker-fields").replaceChildren(...choices);
  ask({
    question: "Exclude a marker?",
    detail: "It is left out for the rest of this fraction. That cannot be undone.\nBeside each is its match score in the last kV image.",
    verb: "Exclude",
    fields: "marker-fields",
    request: (entries) => ({ command: "exclude-marker", marker: Number(entries.get("marker")) }),
  });
  showMarkerChoices();
};

function showMarkerChoices() {
  if (!dialog.open || byId("marker-fields").hidden) return;
  for (const choice of byId("marker-fields").children) {
    const { kind, words } = markerState(state.view, "kv", Number(choice.control.value));
    choice.className = kind;
    write(choice.lastChild, words);
  }
}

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
  const turned = ({ angleDeg }) => Math.abs(((((state.pictures.kv.angle_deg - angleDeg) % 360) + 540) % 360) - 180);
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
  const pixels = [...clicks.keys()].map((marker) => [marker + 1, clickedPixel(state.pictures.kv, marker)]);
  stopRelocking();
  send({ command: "relock", pixels: Object.fromEntries(pixels) }, state.view.record);
};
