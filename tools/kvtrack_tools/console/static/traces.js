// The last minute on each axis: the gate, the position with its 95% interval, and when the beam was held.
// Below them is the breathing signal, if there is one.

import { AXES, byId, signed, styleOf, surface, write } from "./page.js";

const GAP_S = 0.6;
const TICK_S = 15;
const HEADROOM = 0.22;
const REACHES_MM = [1, 2, 3, 4.5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 60, 100];

export function drawTraces({ view, samples, at_s, trace_s }) {
  const gate = view?.fraction?.gate;
  const triggered = Boolean(view?.fraction?.kv_interval_s);
  const extras = [gate?.grace_s && "dotted: outer limit", gate?.judge === "predicted" && "white: predicted", triggered && "dot: kV"];
  write("trace-key", ["dashed: gate", "shaded: margin", "band: 95%", "bar: held", ...extras.filter(Boolean)].join(" · "));
  const tracked = runs(samples, (sample) => sample.position_mm);
  const held = runs(samples, (sample) => !sample.permitted);
  const rows = [...AXES.map((axis) => axis.name), ...(view?.fraction?.breathing ? ["breathing"] : [])];
  rows.forEach((row, k) => {
    const canvas = byId(row).querySelector("canvas");
    const plot = surface(canvas);
    if (!gate) return;
    const lowest = k === rows.length - 1;
    const [left, top, bottom] = [3.2 * plot.rem, 0.2 * plot.rem, plot.height - (lowest ? 2 : 0.5) * plot.rem];
    Object.assign(plot, { left, top, bottom, lowest, colour: styleOf(canvas, "--colour"), quiet: styleOf(canvas, "--quiet") });
    plot.x = (time_s) => plot.width - ((at_s - time_s) / trace_s) * (plot.width - left);
    drawTime(plot, held, at_s, trace_s);
    if (row === "breathing") drawSignal(plot, runs(samples, (sample) => sample.breathing !== null));
    else drawAxis(plot, gate, tracked, k, triggered);
  });
}

function setRange(plot, least, most) {
  const share = (value) => Math.max(0, Math.min(1, (most - value) / (most - least)));
  plot.y = (value) => plot.top + share(value) * (plot.bottom - plot.top);
}

function drawAxis(plot, gate, tracked, k, triggered) {
  const axis = AXES[k];
  const [tolerance, outer] = [gate.tolerance_mm[axis.name], gate.grace_s ? gate.outer_limit_mm[axis.name] : []];
  const margin = [tolerance[0] - gate.margin_mm, tolerance[1] + gate.margin_mm];
  const sizes = [...tolerance, ...outer, ...tracked.flat().map((sample) => sample.position_mm[k])];
  const [least, most] = [Math.min(...sizes), Math.max(...sizes)];
  const [below, above] = [-least, most].map((mm) => mm + HEADROOM * (most - least));
  setRange(plot, -reachFor(Math.max(below, -margin[0])), reachFor(Math.max(above, margin[1])));
  drawGate(plot, { tolerance, outer, margin }, axis);
  for (const run of tracked) drawRun(plot, run, k, triggered);
}

/** It has no unit, so it fills its row. */
function drawSignal(plot, signalled) {
  const values = signalled.flat().map((sample) => sample.breathing);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const headroom = 0.1 * (most - least) || 1;
  setRange(plot, least - headroom, most + headroom);
  for (const run of signalled) stroke(plot, run.map((sample) => [plot.x(sample.at_s), plot.y(sample.breathing)]), plot.colour, 0.15);
}

/** In steps, so that the scale seldom changes. */
const reachFor = (mm) => REACHES_MM.find((reach) => reach >= mm) ?? mm;

/** The unbroken stretches of samples that pass `wanted`. */
function runs(samples, wanted) {
  const found = [];
  samples.forEach((sample, k) => {
    if (!wanted(sample)) return;
    const before = samples[k - 1];
    if (before && wanted(before) && sample.at_s - before.at_s < GAP_S) found.at(-1).push(sample);
    else found.push([sample]);
  });
  return found;
}

function stroke({ pen, rem }, points, colour, width, dashes = []) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width * rem, lineJoin: "round" });
  pen.setLineDash(dashes.map((length) => length * rem));
  pen.stroke();
}

function drawTime(plot, held, at_s, trace_s) {
  const { pen, x, top, bottom, rem } = plot;
  for (const run of held) {
    const [from, to] = [x(run[0].at_s), x(run.at(-1).at_s) + 0.1 * rem];
    pen.fillStyle = "#ff5c6814";
    pen.fillRect(from, top, to - from, bottom - top);
    pen.fillStyle = "#ff5c68";
    pen.fillRect(from, bottom, to - from, 0.45 * rem);
  }
  Object.assign(pen, { font: plot.font(1.05), fillStyle: plot.quiet, textBaseline: "bottom" });
  for (let ago = 0; ago <= trace_s; ago += TICK_S) {
    const at = x(at_s - ago);
    stroke(plot, [[at, top], [at, bottom]], "#ffffff18", 0.06);
    pen.textAlign = ago === 0 ? "right" : ago === trace_s ? "left" : "center";
    if (plot.lowest) pen.fillText(ago ? `−${ago} s` : "latest", at, plot.height);
  }
}

function drawGate(plot, { tolerance, outer, margin }, axis) {
  const { pen, y, left, width, rem } = plot;
  const level = (mm) => [[left, y(mm)], [width, y(mm)]];
  pen.fillStyle = "#ffffff14";
  for (const end of [0, 1]) pen.fillRect(left, y(margin[end]), width - left, y(tolerance[end]) - y(margin[end]));
  stroke(plot, level(0), "#ffffff30", 0.06);
  for (const mm of tolerance) stroke(plot, level(mm), "#dfe7ef", 0.11, [0.6, 0.4]);
  for (const mm of outer) stroke(plot, level(mm), "#dfe7ef", 0.11, [0.12, 0.35]);
  Object.assign(pen, { font: plot.font(1.15), fillStyle: plot.quiet, textAlign: "right", textBaseline: "middle" });
  const labelled = [];
  for (const mm of [...tolerance, ...outer]) {
    if (labelled.some((other) => Math.abs(y(other) - y(mm)) < 1.1 * rem)) continue;
    labelled.push(mm);
    pen.fillText(signed(mm, Number.isInteger(mm) ? 0 : 1), left - 0.4 * rem, y(mm));
  }
  Object.assign(pen, { font: plot.font(1.05), textAlign: "left" });
  pen.fillText(axis.plus, left + 0.4 * rem, plot.top + 0.6 * rem);
  pen.fillText(axis.minus, left + 0.4 * rem, plot.bottom - 0.6 * rem);
}

function drawRun(plot, run, k, triggered) {
  const { pen, x, y } = plot;
  const edge = (side) => run.map((sample) => [x(sample.at_s), y(sample.position_mm[k] + side * sample.interval95_mm[k])]);
  pen.beginPath();
  for (const point of [...edge(1), ...edge(-1).reverse()]) pen.lineTo(...point);
  pen.fillStyle = `${plot.colour}48`;
  pen.fill();
  const predicted = run.filter((sample) => sample.predicted_mm);
  stroke(plot, predicted.map((sample) => [x(sample.at_s), y(sample.predicted_mm[k])]), "#fff", 0.08);
  stroke(plot, edge(0), plot.colour, 0.19);
  pen.fillStyle = "#fff";
  const imaged = triggered ? run.filter((sample) => sample.imaged) : [];
  for (const sample of imaged.filter(({ at_s }, k) => at_s - imaged[k - 1]?.at_s > GAP_S)) {
    pen.beginPath();
    pen.arc(x(sample.at_s), y(sample.position_mm[k]), 0.22 * plot.rem, 0, 2 * Math.PI);
    pen.fill();
  }
}
