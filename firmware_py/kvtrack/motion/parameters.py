"""The motion model's numbers. `kvtrack fit` refits and ablates them on measured motion."""

from dataclasses import dataclass

from kvtrack.kernel_state import KernelState


@dataclass(frozen=True)
class Horizontal(KernelState):
    """Fitted: how LR and AP move. Each variance is of the two together."""

    drift_mm2_per_s: float = 0.00022
    """How fast the offset walks."""
    residual_mm2: float = 2.0
    """What SI does not explain, before its size has been learned."""
    residual_s: float = 0.51
    wander_mm2: float = 0.033
    """A slow swing about the offset."""
    wander_s: float = 12.0
    drifting_factor: float = 27.0
    """Every second filter expects this much more drift and wander."""
    breathing_gain2: float = 0.17
    """The variance of the gain on SI while the target breathes."""
    creep_gain2: float = 0.2
    """And while it only creeps."""
    creep_ap_gain: float = 1.0
    """That gain's mean: a filling rectum pushes the prostate forwards and upwards together."""
    creep_ap_gain2: float = 0.25
    """How much that habit differs between targets. A phantom has none."""
    band_gain2: float = 0.051
    """The variance of the gain on SI less each running mean, which gives hysteresis."""
    varying_gain2: float = 0.0066
    """And of a gain that changes from breath to breath."""
    varying_gain_s: float = 2.1
    roundness: float = 0.14
    """The variance that a filter expects in any direction, as a share of that along its own."""
    slow_roundness: float = 0.36
    """The same for drift and creep."""
    lr_share: float = 0.45
    """The usual variance of LR motion, as a share of AP's."""
    white_mm2: float = 0.035
    """Motion too quick to follow."""
    independent_s: float = 1.2
    """Views from one direction count as independent when they are about this far apart."""
    memory_s: float = 12.0
    """Of the evidence for each filter."""
    lasting_share: float = 0.12
    """Of that evidence, which fades far more slowly: a patient's direction of motion lasts."""
    lasting_s: float = 300.0
    scale_rate: float = 0.04
    """How far each independent view moves the residual's size."""
    scaled_share: float = 0.2
    """How far the slow terms follow that size."""
    activity: float = 0.6
    """The power of the recent misfit by which the process noise grows."""


@dataclass(frozen=True)
class Superior(KernelState):
    """Fitted: how SI moves between frames."""

    si_smooth_s: float = 3.6
    """The lifetime of the smooth residual, which is the breathing itself when there is no signal."""
    si_smooth_mm2: float = 320.0
    """The largest of its four sizes."""
    si_rough_share: float = 0.00047
    """The rough residual, such as the heartbeat, as a share of the smooth one."""
    si_guided_mm2: float = 0.013
    """With a signal there is only a rough residual, and this is the least of its four sizes."""
    si_rough_s: float = 0.19
    si_slow_mm2: float = 0.0083
    """The least of four sizes of slow residual."""
    si_slow_s: float = 260.0
    si_independent_s: float = 6.8
    si_memory_s: float = 50.0
    signal_band_mm2: float = 0.12
    """The variance of the gains on the standardised breathing signal less its running means."""
    signal_square_mm2: float = 0.12
    """And on its square, and its product with its speed."""
    signal_varying_mm2: float = 0.12
    """And of a gain that changes within a breath."""
    signal_varying_s: float = 3.9


@dataclass(frozen=True)
class Shifts(KernelState):
    """Chosen, not fitted: sudden shifts of the baseline are rare in the traces, so a fit would forget to fear them."""

    step_odds: float = 1e-05
    """Of a sudden step that shows, in any one frame of continuous imaging."""
    mv_slide_odds: float = 0.04
    """Of a small one in an MV frame, where believing it costs little."""
    lasting_step: float = 0.3
    """The share of a step's square that goes to the baseline, after a gap or in an MV frame."""
    lasting_si_step: float = 0.15
    """The same for any step along SI."""
    moving_s: float = 1.2
    going_on_per_s: float = 4.0
    """For about `moving_s` after steps, the baseline walks on along them at this many of their squares a second."""
    shift_mm2: float = 11.0
    """The variance of a shift along the beam, where it is not seen."""
    with_step_mm2: float = 14.0
    """And this much more for one that came with a sideways step between two frames."""
    parked_mm2: float = 3.1
    parked_s: float = 0.7
    """With the gantry parked, the fear of one raises a creeping target's variance to the first in about the second."""
    parked_breathing_share: float = 0.01
    """A breathing target's rises at this share of that rate."""
    shift_at_pause: float = 0.0008
    """The probability of one while nobody was watching, and someone could have moved the couch."""
    across_step_mm: float = 5.0
    """A sudden step of this size across the beam has even odds of having come with one."""
    paused_step_mm: float = 4.0
    """After a pause, in which the target may simply have drifted, it takes this much more."""
    si_step_mm: float = 13.0
    """The same for a step along SI, which is more often an uneven breath."""
    bias_s: float = 7.0
    shifts_per_bias: float = 0.04
    """Their rate a second when the innovations' mean over `bias_s` is as large as the usual swing."""
    shift_evidence: float = 0.3
    """How much a frame says about a shift, as a share of what it says about the direction of motion."""
    spent_mm2: float = 0.2
    """A suspected shift that matters less than this is folded into the baseline, so that the next can be feared."""
    caution: float = 30.0
    """The covariance gives a shift this many times the odds that the estimate does."""
    dissent: float = 9.0
    """And this many times more where it would put the target elsewhere, which a 95% interval must soon hold in full."""
    step_caution: float = 300.0
    """The factor on the odds of a sudden step, for the purpose of suspecting a shift."""
    variance_factor: float = 0.77
    """Calibrates the variance along the beam against measured errors."""


@dataclass(frozen=True)
class MotionParameters(Horizontal, Superior, Shifts):
    pass


FITTED = MotionParameters()
