"""The `markers > mean_shift` section of a site file. Imports no Numba.

The defaults are those of Marchant et al., Med. Phys. 39 (2012), sections II.D and III. The paper gives lengths in its
own pixels; here they are millimetres at the isocentre, so that they hold on any panel.
"""

from typing import Annotated, Self

from pydantic import Field, model_validator

from kvtrack.settings import Number, Settings, Whole

PAPER_PIXEL_MM = 0.8 * 1000 / 1536

Share = Annotated[Number, Field(ge=0, le=1)]
Length = Annotated[Number, Field(ge=0.05, le=25)]
Scale = Annotated[Number, Field(ge=0.1, le=4)]


class ScoreWeights(Settings):
    """The α of the paper's equation 3. Only their ratios matter, so one can be set to 0 alone."""

    similarity: Share = 0.4
    u: Share = 0.25
    v: Share = 0.25
    distance: Share = 0.1

    @model_validator(mode="after")
    def _something_counts(self) -> Self:
        if not self.similarity + self.u + self.v:
            raise ValueError("one of similarity, u and v must be above 0")
        return self


class MeanShiftSettings(Settings):
    weights: ScoreWeights = Field(default_factory=ScoreWeights)
    samples: Annotated[Whole, Field(ge=1, le=100)] = 20
    sampling_window_mm: Length = 13 * PAPER_PIXEL_MM
    clutter_window_mm: Length = 21 * PAPER_PIXEL_MM
    clutter_intensity: Annotated[Number, Field(gt=0, le=1000)] = 20.0
    """σ_int, on intensities scaled to 0-1000."""
    clutter_share: Share = 0.1
    close_mm: Length = 12 * PAPER_PIXEL_MM
    kernel_scale_close: Scale = 0.6
    kernel_scale_apart: Scale = 2.0
    sigma_u_mm: Length = 2 * PAPER_PIXEL_MM
    sigma_v_one_mm: Length = 3 * PAPER_PIXEL_MM
    """σ_v when one other marker predicts v."""
    sigma_v_several_mm: Length = 0.7 * PAPER_PIXEL_MM
    positions_before_fit: Annotated[Whole, Field(ge=2, le=1000)] = 15
    """The gantry model is fitted once a marker has more reliable positions than this."""
    min_significance: Annotated[Number, Field(ge=2, le=100)] = 3.0
    """Failure detection: the least similarity, in standard errors, that counts as a sighting."""
    min_evidence: Annotated[Number, Field(ge=3, le=100)] = 5.5
    """The least root sum of squares of a frame's significances."""
    min_intensity_share: Annotated[Number, Field(ge=0.1, le=1)] = 0.4
    """The least share of its recent intensity that a marker may have."""
    max_misfit_mm: Length = 2.5
    """The furthest that a marker may lie from where the others put it."""
    seed: Annotated[Whole, Field(ge=0)] = 0
