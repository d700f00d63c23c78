import numpy as np
import pytest

from kvtrack.markers import freshness
from kvtrack.markers.freshness import Freshness
from markers.test_image_checks import frame_of

SHAPE = (48, 64)


def verdicts(pictures):
    check = Freshness()
    return [check.is_resent(frame_of(picture.round())) for picture in pictures]


@pytest.mark.parametrize("level", [60, 2000, 50_000])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda picture, rng: picture,
        lambda picture, rng: picture + rng.integers(-1, 2, SHAPE),
        lambda picture, rng: 1.01 * picture + 7,
        lambda picture, rng: np.vstack([rng.integers(0, 60_000, (2, SHAPE[1])), picture[2:]]),
    ],
    ids=["as it was", "with a count of noise", "a little brighter", "under a new caption"],
)
def test_any_earlier_picture_is_known_at_once_and_a_new_one_passes_again(level, spoil):
    rng = np.random.default_rng(0)
    live = list(rng.poisson(level, (101, *SHAPE)))
    resent = [spoil(live[k], rng) for k in (99, 98, 99, 0, 40, 41)]
    assert verdicts([*live[:100], *resent, live[100]]) == [False] * 100 + [True] * 6 + [False]


@pytest.mark.parametrize(
    ("level", "noise", "fixed_pattern", "step"),
    [(200, 0.5, 0, 1), (200, 1, 0, 1), (5000, 3, 0, 1), (5000, 15, 0.03, 1), (100, 3, 0.03, 1), (30_000, 200, 0, 256)],
)
def test_a_still_scene_on_a_quiet_panel_is_not_taken_for_a_frozen_one(level, noise, fixed_pattern, step):
    rng = np.random.default_rng(1)
    scene = level * rng.normal(1, fixed_pattern, SHAPE)
    scene[:, 20:30] *= 0.5
    assert not any(verdicts(step * np.round(rng.normal(scene, noise, (300, *SHAPE)) / step)))


@pytest.mark.parametrize("clipped", [0, 65535])
@pytest.mark.parametrize("live_columns", [0, 16])
def test_clipped_pixels_say_nothing(clipped, live_columns):
    pictures = np.random.default_rng(2).poisson(3000, (300, *SHAPE))
    pictures[:, :, live_columns:] = clipped
    assert verdicts([*pictures, pictures[5]]) == [False] * 300 + [live_columns > 0]


def test_the_oldest_pictures_give_way(monkeypatch):
    monkeypatch.setattr(freshness, "PICTURES_KEPT", 8)
    live = np.random.default_rng(3).poisson(3000, (20, *SHAPE))
    assert verdicts([*live, live[19], live[12], live[11]])[20:] == [True, True, False]
