"""The published methods' kernels against slow, plain versions."""

import numpy as np
import pytest

from kvtrack.geometry import View, to_beam_axes
from kvtrack.motion.published import a_pdf, idc
from kvtrack.motion.ray import Ray


def test_the_quick_power_is_the_librarys_from_the_blur_to_three_metres():
    distances_mm = np.geomspace(a_pdf.BLUR_MM, 3000, 5000)
    found = [a_pdf.distance_power(distance**2) for distance in distances_mm]
    assert found == pytest.approx(distances_mm**a_pdf.POWER, rel=1e-9)


def test_idc_finds_the_depth_of_a_target_that_follows_its_model():
    def si_mm(time_s):
        return 8 * np.sin(time_s * 1.5) + 2 * np.sin(time_s * 0.4)

    method = idc.InterdimensionalCorrelation(150)
    for time_s in np.arange(400) / 5:
        now, before = si_mm(time_s), si_mm(time_s - idc.DELAY_S)
        true_mm, view = (0.3 * now - 0.1 * before + 2, now, 0.5 * before - 4), View(6 * time_s, 1000.0, 1500.0)
        across_mm, _ = to_beam_axes(true_mm[0], true_mm[2], view)
        found_mm = method.locate(Ray(time_s, view, across_mm, now, 0.0, 0.0, 0.0, 0.01, 0.0, 1e6))
        method.refit()
    assert found_mm == pytest.approx(true_mm, abs=1e-6)
