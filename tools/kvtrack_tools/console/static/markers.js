// What the latest frame of each panel showed of each marker.

import { byId, element, fill, NONE } from "./page.js";

/** A marker's `words`, and its `kind`: found, missing or unused. A leaf often hides one from MV, which is no fault. */
export function markerState({ fraction }, beam, number) {
  const { scores, unseen } = (beam === "kv" ? fraction : fraction.mv) ?? {};
  if (fraction.excluded.includes(number)) return { kind: "unused", words: "excluded" };
  if (!scores || (beam === "mv" && fraction.mv.trouble)) return { kind: "unused", words: NONE };
  if (unseen.includes(number)) return beam === "kv" ? { kind: "missing", words: "not found" } : { kind: "unused", words: "hidden" };
  if (fraction.left_out.includes(number)) return { kind: "missing", words: "left out" };
  return { kind: "found", words: scores[number - 1]?.toFixed(2) ?? "found" };
}

export function showMarkers({ view, pictures, current }) {
  for (const beam of ["kv", "mv"]) {
    const list = byId(beam).querySelector(".markers");
    const rows = (view?.fraction?.scores ?? []).map((_, k) => {
      const { kind, words } = pictures[beam] ? markerState(view, beam, k + 1) : { kind: "unused", words: NONE };
      return Object.assign(element("li", element("b", `${k + 1}:`), words), { className: kind });
    });
    fill(list, rows);
    list.classList.toggle("old", !current[beam]);
  }
}
