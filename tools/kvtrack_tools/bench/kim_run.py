"""A simulated fraction in the layout of KIM's logs, for `import-kim` to read."""

from pathlib import Path

import numpy as np

from kvtrack.geometry import View, project
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.tables.kim_log import SAD_MM, SDD_MM
from kvtrack_tools.bench.workloads import FRAME_S, GANTRY_DEG_S

_FIELDS = ("LR", "SI", "AP", "X", "Y", "Correlation")
_PITCH_MM = 0.8


def write_kim_run(folder: Path, scene: Scene, seconds: float) -> None:
    """The log of an Elekta run, and centroid.txt."""
    folder.mkdir()
    planned_mm = scene.plan.positions_mm
    points = {f"SEED {k}": (x, -z, y) for k, (x, y, z) in enumerate(planned_mm / 10)} | {"ISOCENTER (cm)": (0, 0, 0)}
    lines = ["0", "Simulated", *(f"{name}, X= {x}, Y= {y}, Z= {z}" for name, (x, y, z) in points.items())]
    (folder / "centroid.txt").write_text("\n".join(lines))
    rows = []
    for k, time_s in enumerate(np.arange(0, seconds, FRAME_S).tolist()):
        view = View(GANTRY_DEG_S * time_s % 360, SAD_MM, SDD_MM["elekta"])
        rows.append([k, time_s, view.angle_deg])
        for x, y, z in (planned_mm + scene.displacement_mm(time_s)).tolist():
            u_mm, v_mm = project(x, y, z, view)
            rows[-1] += [x, y, z, 256 + u_mm / _PITCH_MM, 256 - v_mm / _PITCH_MM, 0.9]
    names = [f"Marker_{k}_{field}" for k in range(len(planned_mm)) for field in _FIELDS]
    header = ", ".join(["Frame No", "Time (sec)", "Gantry", *names])
    np.savetxt(folder / "MarkerLocationsGA_CouchShift_0.txt", rows, "%.3f", ", ", header=header, comments="")
