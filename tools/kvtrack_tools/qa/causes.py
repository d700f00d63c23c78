"""Why positions differ from the truth, told from the shape of the difference."""

import numpy as np

from kvtrack.geometry import Floats
from kvtrack.tables import AXIS_LABELS
from kvtrack_drivers.calibration.flex import flex_terms
from kvtrack_tools.qa.criteria import Criteria
from kvtrack_tools.qa.views import NOISE_MM2, Views, along_the_beam
from kvtrack_tools.reports.timeline import Rows, show_markers

EXPLAINED = 0.7
"""The share of the squared difference that a cause must account for."""
LEAST_FRAMES = 2
FRAMES_FOR_FLEX = 30
LEAST_FLEX_MM = 0.4
LEAST_SCALE_ERROR = 0.1
MOVES_ACROSS_MM = 0.3


def along_axes(vector_mm: Floats) -> str:
    return ", ".join(f"{axis} {mm:+z.1f}" for axis, mm in zip(AXIS_LABELS, vector_mm, strict=True)) + " mm"


def why_they_differ(rows: Rows, true_mm: Floats, criteria: Criteria, signs: Floats) -> str:
    """Advice on positions that fail the criteria. `true_mm` is in room axes; `signs` turn those into the page's."""
    frames = show_markers(rows)
    if frames.sum() < LEAST_FRAMES:
        return ""
    between = not frames.all()
    rows, true_mm = rows[frames], true_mm[frames]
    difference_mm, views = rows["position_mm"] - true_mm, Views(rows)
    seen_mm2, offset_mm = views.misfit_mm2(difference_mm), views.offset_mm(difference_mm)

    def explains(part_mm: Floats) -> bool:
        return views.misfit_mm2(difference_mm - part_mm) - NOISE_MM2 < (1 - EXPLAINED) * seen_mm2

    if between and np.abs(difference_mm).mean(axis=0).max() < min(criteria.mean_mm, criteria.sd_mm) / 2:
        return (
            "The positions are right at each image, and wrong between images. This motion needs more frequent kV "
            "frames, or a breathing signal that follows it: check the sensor and its delay."
        )
    scale = np.vdot(views.weigh(true_mm), difference_mm) / (len(rows) * views.misfit_mm2(true_mm))
    moving = true_mm.std(axis=0).max() > criteria.sd_mm
    if moving and abs(scale) > LEAST_SCALE_ERROR and explains(scale * true_mm):
        return (
            f"The positions show the motion at {1 + scale:.2f} times its size. Check the platform's amplitude, and "
            "the distances and pixel size in the site file."
        )
    if np.abs(offset_mm).max() > EXPLAINED * criteria.mean_mm and explains(offset_mm):
        return (
            f"Every view shows the same offset, {along_axes(offset_mm * signs)}. Check the phantom's set-up, the "
            "plan's isocentre and the imager's calibration."
        )
    if len(rows) >= FRAMES_FOR_FLEX and seen_mm2 > LEAST_FLEX_MM**2 and explains(_with_the_angle(rows, difference_mm)):
        return (
            f"The error in the images, {np.sqrt(seen_mm2):.1f} mm RMS, follows the gantry angle, as flex or a shifted "
            "panel does. Run `kvtrack calibrate flex`, and name its file in the site file."
        )
    depth_mm = np.abs(np.sum(difference_mm * along_the_beam(rows), axis=1))
    if np.mean(depth_mm**2) > EXPLAINED * np.mean(np.sum(difference_mm**2, axis=1)):
        worst = rows[depth_mm.argmax()]
        return (
            f"The error lies along the kV beam, where one view cannot see: it reached {depth_mm.max():.1f} mm at "
            f"{worst['at_s']:.0f} s, with the source at {worst['angle_deg'] % 360:.0f}°. Across the beam the positions "
            f"are right to {np.sqrt(seen_mm2):.1f} mm RMS, so this is the limit of kV alone, and no sign of a wrong "
            f"set-up. {_a_better_view(true_mm)}, or add MV frames."
        )
    return (
        f"The images themselves are {np.sqrt(seen_mm2):.1f} mm RMS from the truth, with no one offset, scale or flex "
        "to explain it. Check that the phantom moved as stated, and that the markers are clear in every view."
    )


def _a_better_view(true_mm: Floats) -> str:
    _, spread_mm, directions = np.linalg.svd(true_mm[:, ::2] - true_mm[:, ::2].mean(axis=0), full_matrices=False)
    if spread_mm[0] < MOVES_ACROSS_MM * np.sqrt(len(true_mm)):
        return "Turn the gantry further while the phantom stands there"
    across_deg = round(np.degrees(np.arctan2(*directions[0])) + 90, -1) % 180
    return f"Repeat with the kV source near {across_deg:.0f}° or {across_deg + 180:.0f}° during the largest moves"


def _with_the_angle(rows: Rows, difference_mm: Floats) -> Floats:
    """The part of the difference that is a flex curve along the panel's two axes."""
    lengthways = np.broadcast_to([0.0, 1.0, 0.0], difference_mm.shape)
    terms = np.array([flex_terms(angle_deg) for angle_deg in rows["angle_deg"]])
    part_mm = np.zeros_like(difference_mm)
    for axis in (lengthways, np.cross(lengthways, along_the_beam(rows))):
        fitted_mm = terms @ np.linalg.lstsq(terms, np.sum(difference_mm * axis, axis=1), rcond=0.05)[0]
        part_mm += fitted_mm[:, None] * axis
    return part_mm
