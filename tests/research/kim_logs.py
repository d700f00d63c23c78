"""Made-up logs in KIM's layout."""

import numpy as np

from kvtrack.geometry import View, project

SEEDS_MM = np.array([(-20.0, 25.0, 12.0), (22.0, 5.0, -18.0), (-4.0, -28.0, 3.0)])
PATIENT = "ZZ4711"


def write_centroids(path, seeds_mm=SEEDS_MM):
    isocentre_cm = np.array([1.0, -2.0, 3.0])
    points_cm = np.array([(x, -z, y) for x, y, z in seeds_mm]) / 10 + isocentre_cm
    names = [*(f"SEED {k}" for k in range(len(seeds_mm))), "ISOCENTER (cm)"]
    lines = [
        f"{name}, X= {x}, Y= {y}, Z= {z}" for name, (x, y, z) in zip(names, [*points_cm, isocentre_cm], strict=True)
    ]
    path.write_text("\n".join([PATIENT, "Doe, Jane", *lines]))
    return path


def write_log(folder, number, time_s, angle_deg, moved_mm, *, gantry=True, suffix="tiff", logged_off_deg=0):
    markers = range(len(SEEDS_MM))
    header = ["Frame No", "Time (sec)", *["Gantry"] * gantry]
    header += [f"Marker_{k}_{name}" for k in markers for name in ("AP", "LR", "SI ")]
    for names in ("XY", ("Correlation", "Segmentation")):
        header += [f"Marker_{k}_{name}" for k in markers for name in names]
    header += ["Joint Template", "Processing Time (ms)", "Read Time (ms)", "HeaderTimeTag", "Filename"]
    rows = [] if number else [header]
    for frame, (at_s, kv_deg, mm) in enumerate(zip(time_s, angle_deg, moved_mm, strict=True)):
        markers_mm = SEEDS_MM + mm
        u, v = project(*markers_mm.T, View(kv_deg, 1000.0, 1500.0))
        pixels = np.column_stack([511 + u / 0.388, 383 - v / 0.388]).round().ravel()
        name = rf"E:\KIM\Doe, Jane {PATIENT}\Ch1_0_{frame}_{kv_deg + 180:.2f}.{suffix}"
        angle = [kv_deg + logged_off_deg] * gantry
        rows.append([frame, at_s, *angle, *markers_mm[:, [2, 0, 1]].ravel(), *pixels, *[0.9, 1] * 3, 0, 40, 9, 0, name])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"MarkerLocations{'GA' * gantry}_CouchShift_{number}.txt"
    path.write_text("".join(", ".join(map(str, row)) + "\r\n" for row in rows))
    return path
