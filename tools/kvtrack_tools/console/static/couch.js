// The fields of the Couch dialog.

import { anglesInWords, byId, COUCH_ANGLES, COUCH_LENGTHS, Refused, signed, write } from "./page.js";

const field = (name) => byId("form").elements[name];

/** Readies the fields, and says what is known of the couch. The suggestion stands still while it is being copied. */
export function prepareCouch({ couch_readout: readout, couch_angles: angles, suggested_shift: shift }) {
  for (const name in COUCH_LENGTHS) write(field(name).previousElementSibling, shift ? `suggested ${signed(shift[name], 2)}` : "");
  byId("couch-fields").querySelector("[value=position]").disabled = !readout;
  byId("no-start").hidden = Boolean(readout);
  const lengths = readout && Object.entries(COUCH_LENGTHS).map(([name, label]) => `${label} ${signed(readout[name], 2)}`);
  const known = [lengths && `${lengths.join(", ")} cm`, anglesInWords(angles)].filter(Boolean).join(", ");
  return `${known && `The couch is at ${known}. `}Leave empty what has not changed.`;
}

/** Read here because a number field drops a decimal comma, which would make 0,5 cm into 5. */
export function couchRequest(entries) {
  const values = {};
  for (const [name, label] of Object.entries({ ...COUCH_LENGTHS, ...COUCH_ANGLES })) {
    const text = entries.get(name).trim().replace("−", "-").replace(",", ".");
    if (/^[-+]?(\d+\.?\d*|\.\d+)$/.test(text)) values[name] = Number(text);
    else if (text && name in COUCH_LENGTHS) throw new Refused(`${label} needs a number in centimetres, such as 12.5 or −0.3.`);
    else if (text) throw new Refused(`The ${label} needs a number in degrees, such as 1.5 or −0.8.`);
  }
  const entry = entries.get("entry");
  const lengths = Object.keys(COUCH_LENGTHS).filter((name) => name in values).length;
  if (!Object.keys(values).length) throw new Refused("Nothing has been typed.");
  if (entry !== "change" && lengths % 3) throw new Refused("A position needs all of VRT, LNG and LAT.");
  return { command: "couch", relative: entry === "change", start: entry === "start", ...values };
}
