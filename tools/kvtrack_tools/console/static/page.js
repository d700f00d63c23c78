// What every part of the page shares. Words only ever go in as text, never as markup.

export const AXES = [
  { name: "lr", plus: "left", minus: "right" },
  { name: "si", plus: "superior", minus: "inferior" },
  { name: "ap", plus: "anterior", minus: "posterior" },
];
export const COUCH_LENGTHS = { vrt_cm: "VRT", lng_cm: "LNG", lat_cm: "LAT" };
export const COUCH_ANGLES = { pitch_deg: "pitch", roll_deg: "roll", rtn_deg: "rotation" };
export const NONE = "–";

export const byId = (id) => document.getElementById(id);
export const labelOf = (plan) => plan.label || "Plan with no label";
export const styleOf = (node, property) => getComputedStyle(node).getPropertyValue(property);

export function write(target, text) {
  const node = typeof target === "string" ? byId(target) : target;
  if (node.textContent !== text) node.textContent = text;
}

export function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

/** Leaves unchanged content alone, so that it is neither laid out nor read aloud again. */
export function fill(node, children) {
  const same = children.length === node.children.length && children.every((c, k) => c.isEqualNode(node.children[k]));
  if (!same) node.replaceChildren(...children);
}

export function signed(value, digits) {
  const size = Math.abs(value).toFixed(digits);
  return Number(size) === 0 ? size : (value < 0 ? "−" : "+") + size;
}

export const direction = (mm, axis) => (mm < 0 ? axis.minus : axis.plus);

export function inWords(vectorMm) {
  const parts = AXES.map((axis, k) => `${Math.abs(vectorMm[k]).toFixed(1)}\u00a0mm ${direction(vectorMm[k], axis)}`);
  return parts.filter(parseFloat).join(", ") || "under 0.1 mm";
}

/** Those of the couch's angles that are not zero. */
export function anglesInWords(angles) {
  const turned = Object.keys(COUCH_ANGLES).filter((name) => Math.abs(angles[name]) >= 0.05);
  return turned.map((name) => `${COUCH_ANGLES[name]}\u00a0${signed(angles[name], 1)}°`).join(", ");
}

/** A cleared drawing context in CSS pixels, sharp on any screen. */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [columns, rows] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== columns || canvas.height !== rows) Object.assign(canvas, { width: columns, height: rows });
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  const rem = parseFloat(styleOf(document.documentElement, "font-size"));
  const family = styleOf(canvas, "font-family");
  return { pen, width, height, rem, font: (size, weight = 400) => `${weight} ${size * rem}px ${family}` };
}

export class Refused extends Error {
  constructor(words, status) {
    super(words);
    this.status = status;
  }
}

export async function post(path, body, timeoutMs) {
  const response = await fetch(`api/${path}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${location.hash.slice(1)}` },
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (!response.ok) throw new Refused(await response.text(), response.status);
  return response.json();
}
