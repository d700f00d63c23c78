// Each panel's image with its markers, and the operator's clicks on the kV one.
// Positions are (column, row) in the whole frame.

import { byId, styleOf, surface, write } from "./page.js";

const RING_MM = 3.6;
const SCALE_BAR_MM = 10;

const canvas = byId("picture");
const greys = { kv: document.createElement("canvas"), mv: document.createElement("canvas") };
/** Each panel's picture as it is on the screen, with its place and scale. */
const drawn = { kv: null, mv: null };

/** Marker index -> {offset from its planned pixel, kV angle}. Offsets, so that clicks turn with the gantry. */
export const clicks = new Map();

export const clickedPixel = (picture, marker) => picture.planned[marker].map((at, k) => at + clicks.get(marker).offset[k]);

/** Whether the click fell on the image. */
export function noteClick(event, marker) {
  if (!drawn.kv) return false;
  const { picture, corner, zoom } = drawn.kv;
  const cell = [event.offsetX, event.offsetY].map((at, k) => (at - corner[k]) / zoom);
  if (Math.min(...cell) < 0 || cell[0] > picture.columns || cell[1] > picture.rows) return false;
  const offset = cell.map((at, k) => picture.first_pixel[k] + (at - 0.5) * picture.step - picture.planned[marker][k]);
  clicks.set(marker, { offset, angleDeg: picture.angle_deg });
  return true;
}

export function drawPictures(state) {
  // Still from the first click on, so that all the clicks are on one phase of a breath.
  drawPicture(state, "kv", clicks.size ? drawn.kv.picture : state.pictures.kv, clicks);
  drawPicture(state, "mv", state.pictures.mv, new Map());
}

function drawPicture({ view, current, at_s }, beam, picture, clicks) {
  const plot = surface(byId(beam).querySelector("canvas"));
  const { pen, width, height } = plot;
  pen.fillStyle = "#000";
  pen.fillRect(0, 0, width, height);
  write(byId(beam).querySelector("h2 span"), picture ? `source at ${(Math.round(picture.angle_deg) + 720) % 360}°` : "");
  if (!picture) {
    drawn[beam] = null;
    caption(plot, "No image", width / 2, height / 2, styleOf(canvas, "--quiet"), 2);
    return;
  }
  if (picture !== drawn[beam]?.picture) decode(picture, greys[beam]);
  const zoom = Math.min(width / picture.columns, height / picture.rows);
  const corner = [(width - zoom * picture.columns) / 2, (height - zoom * picture.rows) / 2];
  drawn[beam] = { picture, corner, zoom };
  pen.globalAlpha = current[beam] ? 1 : 0.7;
  pen.drawImage(greys[beam], ...corner, zoom * picture.columns, zoom * picture.rows);
  pen.globalAlpha = 1;
  plot.mm = (zoom * picture.pixels_per_mm) / picture.step;
  plot.place = (pixel) => pixel.map((at, k) => corner[k] + zoom * ((at - picture.first_pixel[k]) / picture.step + 0.5));
  drawMarkers(plot, picture, view.fraction.excluded, clicks);
  drawEdges(plot, picture.edges);
  if (!current[beam] || clicks.size) {
    const ageS = Math.floor(at_s - picture.at_s);
    const words = (clicks.size ? "IMAGE PAUSED" : "OLD IMAGE") + (ageS ? `, ${ageS} s ago` : "");
    caption(plot, words, width / 2, 4 * plot.rem, styleOf(canvas, "--warn"), 1.7);
  }
}

function decode(picture, greys) {
  Object.assign(greys, { width: picture.columns, height: picture.rows });
  const bytes = atob(picture.greys);
  const image = new ImageData(picture.columns, picture.rows);
  const pixels = new Uint32Array(image.data.buffer);
  for (let k = 0; k < pixels.length; k++) pixels[k] = 0xff000000 | (bytes.charCodeAt(k) * 0x010101);
  greys.getContext("2d").putImageData(image, 0, 0);
}

function drawMarkers(plot, picture, excluded, clicks) {
  const { pen, rem } = plot;
  const [planned, found, clicked] = ["--planned", "--found", "--warn"].map((name) => styleOf(canvas, name));
  const radius = RING_MM * plot.mm;
  picture.planned.forEach((pixel, marker) => {
    const [x, y] = plot.place(pixel);
    const seen = picture.found[marker];
    outline(plot, planned, () => {
      for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
        pen.moveTo(x + 0.7 * radius * dx, y + 0.7 * radius * dy);
        pen.lineTo(x + 1.5 * radius * dx, y + 1.5 * radius * dy);
      }
    });
    if (seen) {
      const [u, v] = plot.place(seen);
      outline(plot, found, () => pen.arc(u, v, radius, 0, 2 * Math.PI));
      caption(plot, marker + 1, u + radius + 0.3 * rem, v - radius, found, 1.5);
    } else {
      const name = excluded.includes(marker + 1) ? `${marker + 1} excluded` : marker + 1;
      caption(plot, name, x, y - 1.5 * radius - 0.8 * rem, planned, 1.3);
    }
    if (clicks.has(marker)) {
      const [u, v] = plot.place(clickedPixel(picture, marker));
      outline(plot, clicked, () => pen.rect(u - rem, v - rem, 2 * rem, 2 * rem));
      caption(plot, marker + 1, u - 1.7 * rem, v + 1.5 * rem, clicked, 1.5);
    }
  });
}

function drawEdges(plot, edges) {
  const { pen, width, height, rem } = plot;
  const [inset, bar] = [1.3 * rem, SCALE_BAR_MM * plot.mm];
  caption(plot, edges.top, width / 2, inset, "#fff", 1.5);
  caption(plot, edges.bottom, width / 2, height - inset, "#fff", 1.5);
  caption(plot, edges.left, inset, height / 2, "#fff", 1.5);
  caption(plot, edges.right, width - inset, height / 2, "#fff", 1.5);
  outline(plot, "#fff", () => pen.rect(inset, height - inset, bar, 0));
  caption(plot, `${SCALE_BAR_MM} mm`, inset + bar / 2, height - inset - rem, "#fff", 1.1);
}

/** On a dark edge, to show against any grey. */
function outline({ pen, rem }, colour, trace) {
  pen.beginPath();
  trace();
  for (const [strokeStyle, width] of [["#000c", 0.38], [colour, 0.19]]) {
    Object.assign(pen, { strokeStyle, lineWidth: width * rem });
    pen.stroke();
  }
}

function caption({ pen, rem, font }, text, x, y, colour, size) {
  Object.assign(pen, { font: font(size, 700), textAlign: "center", textBaseline: "middle", lineJoin: "round" });
  Object.assign(pen, { fillStyle: colour, strokeStyle: "#000c", lineWidth: 0.3 * rem });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}
