"""The motion model's fitted numbers. `kvtrack fit` refits and ablates them on measured motion."""

from dataclasses import dataclass

from kvtrack.kernel_state import KernelState


@dataclass(frozen=True)
class MotionParameters(KernelState):
    # LR and AP. Each variance is of the two together.
    drift_mm2_per_s: float = 0.0004
    """How fast the offset walks."""
    residual_mm2: float = 1.1
    """What SI does not explain, before its size has been learned."""
    residual_s: float = 0.51
    wander_mm2: float = 0.033
    """A slow swing about the offset."""
    wander_s: float = 12.0
    drifting_factor: float = 69.0
    """Every second filter expects this much more drift and wander."""
    drifting_odds: float = 0.4
    breathing_gain2: float = 0.17
    """The variance of the gain on SI while the target breathes."""
    creep_gain2: float = 0.29
    """And while it only creeps."""
    creep_ap_gain: float = 1.0
    """A filling rectum pushes the prostate forwards and upwards together."""
    band_gain2: float = 0.051
    """The variance of the gain on SI less each running mean, which gives hysteresis."""
    varying_gain2: float = 0.0066
    """And of a gain that changes from breath to breath."""
    varying_gain_s: float = 2.1
    slow_roundness: float = 0.2
    """For drift and creep: 0 if a filter expects them only along its own direction, 1 if along any."""
    roundness: float = 0.08
    """The same for the other terms."""
    thinness: float = 0.004
    """And for the residual."""
    lr_share: float = 0.45
    """The usual variance of LR motion, as a share of AP's."""
    white_mm2: float = 0.035
    """Motion too quick to follow."""
    breathing_mm2: float = 0.4
    """The variance of SI at which it counts half as breathing and half as creep."""

    # Learning which filter is right, and how large the residual is.
    independent_s: float = 1.2
    """Views from one direction count as independent when they are about this far apart."""
    memory_s: float = 15.0
    lasting_share: float = 0.12
    """Of the evidence, which never fades: a patient's direction of motion lasts."""
    tail_degrees: float = 20.0
    """Of freedom, in the Student distribution of the innovations."""
    scale_rate: float = 0.053
    first_scale_rate: float = 0.2
    scaled_share: float = 0.2
    """How far the slow terms follow the residual's size."""
    si_activity: float = 0.5
    """The power of SI's recent surprise by which the process noise grows."""
    activity: float = 0.5
    """The same for the surprise across the beam."""
    activity_s: float = 1.0

    # A sudden shift of the baseline.
    step_odds: float = 1e-05
    """Of those that show in the frames."""
    hidden_shifts_per_s: float = 1.5e-05
    """Of those that lie wholly along the beam."""
    shift_at_pause: float = 0.0035
    """The probability of one while nobody was watching, and someone could have moved the couch."""
    shift_evidence: float = 0.5
    """How much a frame says about a shift, as a share of what it says about the direction of motion."""
    shift_mm2: float = 16.0
    """A shift's variance along the beam, where it is not seen."""
    across_step_mm: float = 5.3
    """A sudden step of this size across the beam has even odds of having come with a shift along it."""
    si_step_mm: float = 13.0
    """The same for a step along SI, which is more often an uneven breath."""
    lasting_step: float = 0.5
    """The share of a sudden step's square that goes to the baseline."""
    caution: float = 30.0
    """The covariance allows for a shift being this much likelier than the estimate does."""
    bias_s: float = 10.0
    shifts_per_bias: float = 0.035
    mv_slide_odds: float = 0.1
    moving_s: float = 1.2
    going_on_per_s: float = 4.0
    settling_s: float = 1000.0
    """After about this long, a shift has become the baseline."""
    variance_factor: float = 0.75
    """Calibrates the reported covariance against measured errors."""

    # SI between frames.
    si_quick_s: float = 3.6
    si_guided_smooth: float = 0.019
    si_guided_mm2: float = 0.01
    si_free_mm2: float = 320.0
    si_free_rough: float = 0.00047
    si_rough_s: float = 0.19
    si_slow_s: float = 260.0
    si_slow_mm2: float = 0.015
    """The least of four sizes of slow residual."""
    si_memory_s: float = 50.0
    si_independent_s: float = 3.8
    signal_band_mm2: float = 0.4
    """The variance of the gains on the standardised breathing signal less its running means."""
    signal_square_mm2: float = 0.12
    """And on its square."""
    signal_varying_mm2: float = 0.12
    signal_varying_s: float = 1.2
    si_surprise_share: float = 0.15
    si_variance_factor: float = 1.2


FITTED = MotionParameters()
