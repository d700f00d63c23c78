"""The default method: a bank of Kalman filters, blended by how well each has foretold the sightings.

Member m's weight is  prior_m × exp(β Σ log-likelihood_m) / (its depth variance),  with old frames mostly forgotten.

Beside each member runs a twin that supposes the target was shifted along the ray at the last pause or jump, or just
lately. Only gantry rotation can tell the two apart; until it has, the twins widen error95.
"""

import math
from typing import NamedTuple

from kvtrack.geometry import Vector, between_lines_deg, to_room_axes
from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, record_type, zeroed
from kvtrack.motion import blend_prior, filter_bank, si_signals, unverified
from kvtrack.motion.blend_prior import BREATHING, CREEPING, FIRST_BAND, OFFSET, WANDER
from kvtrack.motion.filter_bank import LANES, MEMBERS
from kvtrack.motion.ray import Ray, point_on
from kvtrack.motion.si_signals import LONGEST_STEP_S, MEANS_S, RECENT_S

MODEL_NOISE_MM2 = 0.03
TEMPERING = 0.12
"""β. Successive residuals are far from independent, so each frame counts for this much."""
MEMORY_S, LASTING_TEMPERING = 15.0, 0.015
"""Most of a frame's evidence fades, but some lasts, since a patient's direction of motion does."""
LASTING_MEMORY_S = 600.0
TAIL_DEGREES = 20.0
"""Of freedom, in the Student distribution of the innovations."""
SCALE_RATE_PER_S, FIRST_SCALE_FRAMES, FIRST_SCALE_RATE = 0.03, 10, 0.28
SCALE_RANGE = (1e-3, 1e3)
CALM_SURPRISE = 0.3

SPACING_MEMORY_S = 1.0
"""Errors in the markers' spacing last about this long, so frames closer than that say less."""
USEFUL_SPACING_MM2 = 20.0**2

PAUSE_S = 8.0
"""Long enough for someone to move the couch."""
SHIFT_MM2 = 10.0
LOG_ODDS_AT_JUMP, LOG_ODDS_AT_PAUSE, LOG_ODDS_ANY_TIME = -2.0, -3.0, -5.0
LEAST_JUMP_MM, EVEN_ODDS_JUMP_MM, JUMP_ODDS_POWER = 7.0, 12.5, 12.0
JUMP_DEPTH_MM, LEAST_STEP_MM = 4.5, 1.5
SHIFT_TEMPERING, MOST_LOG_ODDS_PER_DEG = 0.1, 0.5
SPENT_MM2 = 0.3
"""Twins that differ from the members by less have nothing left to say."""

RADIUS_PER_VARIANCE, RADIUS_PER_DISAGREEMENT, RADIUS_PER_SHIFT = 3.9, 6.0, 1.6
"""Calibrated on measured motion, whose tails are heavier than a normal distribution's."""
CREDIBLE_SHIFT = 0.1
"""Of members and twins, error95 covers the less likely side in full once it has this probability."""

BLEND = record_type(
    frames=int,
    time_s=float,
    angle_deg=float,
    couch_moved=bool,
    spent=bool,
    jolted=bool,
    turned_deg=float,
    along=(2,),
    across_mm=float,  # the newest frame's measurements, kept for `learn`
    noise_mm2=float,
    spacing_depth_mm=float,
    spacing_mm2=float,
    surprise=float,
    log_odds=float,  # of the twins against the members
    log_prior=(MEMBERS,),
    evidence=(MEMBERS,),
    lasting_evidence=(MEMBERS,),
    weight=(MEMBERS,),
    log_likelihood=(LANES,),
    misfit=(LANES,),
    signals=si_signals.SI_SIGNALS,
    unverified=unverified.UNVERIFIED,
    bank=filter_bank.BANK,
)


class _Opinion(NamedTuple):
    depth_mm: float
    variance_mm2: float
    disagreement_mm2: float


def first_blend(ap_per_si: float) -> Record:
    state = zeroed(BLEND)
    state.bank = blend_prior.first_bank(ap_per_si)
    state.log_prior, state.weight, state.surprise = blend_prior.LOG_PRIOR, 1 / MEMBERS, 1.0
    state.log_odds = LOG_ODDS_ANY_TIME
    return state


def shift(state: Record, shift_mm: Vector) -> None:
    lr, si, ap = shift_mm
    state.bank.belief[0] += lr
    state.bank.belief[1] += ap
    state.unverified.settled_mm += (lr, ap)
    for level in ("si_mm", "means_mm", "lowest_mm", "highest_mm"):
        state.signals[level] += si
    state.couch_moved = True


@kernel
def locate(state: Record, ray: Ray, jump_mm: float, jolt_mm: float) -> tuple[Vector, float]:
    """The position, and how far along the ray from it the target lies 95% of the time. `learn` must follow."""
    bank, signals = state.bank, state.signals
    step_s = max(ray.time_s - state.time_s, 1e-3) if state.frames else 0.0
    state.turned_deg = abs(between_lines_deg(state.angle_deg, ray.seen_from.angle_deg))
    state.time_s, state.angle_deg = ray.time_s, ray.seen_from.angle_deg
    state.along[0], state.along[1] = along = to_room_axes(0.0, 1.0, ray.seen_from)
    state.across_mm, state.noise_mm2 = ray.across_mm, MODEL_NOISE_MM2 + ray.variance_mm2
    spacing_mm2 = ray.spacing_variance_mm2 * (1 + SPACING_MEMORY_S / step_s)
    state.spacing_depth_mm = ray.spacing_depth_mm
    state.spacing_mm2 = spacing_mm2 if spacing_mm2 < USEFUL_SPACING_MM2 else math.inf

    roughness = si_signals.follow(signals, ray.si_mm, step_s, jump_mm > LEAST_JUMP_MM)
    bank.signals[BREATHING], bank.signals[CREEPING] = signals.breathing_mm, signals.creeping_mm
    for k in range(len(MEANS_S)):
        bank.signals[FIRST_BAND + k] = ray.si_mm - signals.means_mm[k]
    _suspect_shift(state, step_s > PAUSE_S or state.couch_moved, jump_mm)
    filter_bank.foresee(bank, step_s, math.sqrt(roughness * state.surprise), along)
    shifted = _score(state, bank, min(step_s, LONGEST_STEP_S))
    filter_bank.depth_given(bank, state.across_mm, state.noise_mm2, state.spacing_depth_mm, state.spacing_mm2)
    state.frames, state.jolted = state.frames + 1, jolt_mm > jump_mm
    depth_mm, radius_mm = _conclude(state, bank, shifted)
    unverified_mm2 = unverified.follow_mm2(state.unverified, signals, step_s, state.turned_deg, jolt_mm)
    return point_on(ray, depth_mm), math.sqrt(radius_mm**2 + unverified_mm2)


@kernel
def learn(state: Record) -> None:
    """Takes the frame just located into every filter."""
    bank, along, across = state.bank, (state.along[0], state.along[1]), (state.along[1], -state.along[0])
    if state.jolted:
        _suspect_step(state, bank)
    filter_bank.advance(bank)
    filter_bank.look_along(bank, across)
    filter_bank.observe(bank, state.across_mm, state.noise_mm2)
    if state.spacing_mm2 < math.inf:
        filter_bank.look_along(bank, along)
        filter_bank.observe(bank, state.spacing_depth_mm, state.spacing_mm2)
    _watch_baseline(state, bank)
    if state.spent:
        _fork(state, LOG_ODDS_ANY_TIME, SHIFT_MM2, 0.0)


@kernel
def _watch_baseline(state: Record, bank: Record) -> None:
    lr_mm = ap_mm = 0.0
    for member in range(MEMBERS):
        lane, weight = MEMBERS + member if state.log_odds > 0 else member, state.weight[member]
        lr_mm += weight * (bank.belief[2 * OFFSET, lane] + bank.belief[2 * WANDER, lane])
        ap_mm += weight * (bank.belief[2 * OFFSET + 1, lane] + bank.belief[2 * WANDER + 1, lane])
    variance_mm2 = _opinion(state, bank, state.log_odds > 0).variance_mm2
    unverified.watch_baseline(state.unverified, (lr_mm, ap_mm), variance_mm2, state.turned_deg)


@kernel
def _suspect_shift(state: Record, paused: bool, jump_mm: float) -> None:
    log_odds, depth_mm2 = LOG_ODDS_AT_PAUSE, SHIFT_MM2
    if jump_mm:
        log_odds = max(LOG_ODDS_AT_JUMP, JUMP_ODDS_POWER * math.log(min(jump_mm / EVEN_ODDS_JUMP_MM, 1.5)))
        depth_mm2 = JUMP_DEPTH_MM**2
    if paused or jump_mm:
        _fork(state, log_odds, depth_mm2, jump_mm**2)


@kernel
def _suspect_step(state: Record, bank: Record) -> None:
    """A jolt along the usual path is an uneven breath. One that the filters missed across the beam may be a shift."""
    missed_mm, first = state.across_mm, MEMBERS if state.log_odds > 0 else 0
    for member in range(MEMBERS):
        missed_mm -= state.weight[member] * bank.across_mm[first + member]
    if abs(missed_mm) > LEAST_STEP_MM:
        _fork(state, LOG_ODDS_AT_JUMP, JUMP_DEPTH_MM**2, missed_mm**2)


@kernel
def _fork(state: Record, log_odds: float, depth_mm2: float, across_mm2: float) -> None:
    """Starts the twins afresh from whichever side leads, with this much doubt added."""
    filter_bank.fork(state.bank, state.log_odds > 0)
    filter_bank.unsettle_twins(state.bank, (state.along[0], state.along[1]), depth_mm2)
    filter_bank.unsettle_twins(state.bank, (state.along[1], -state.along[0]), across_mm2)
    state.log_odds, state.couch_moved, state.spent = log_odds, False, False


@kernel
def _score(state: Record, bank: Record, step_s: float) -> float:
    """Judges every filter by its innovation. Returns the probability that the twins are right."""
    rate = SCALE_RATE_PER_S * step_s + FIRST_SCALE_RATE / (state.frames + FIRST_SCALE_FRAMES)
    for lane in range(LANES):
        variance = bank.across_mm2[lane] + state.noise_mm2
        squared = (state.across_mm - bank.across_mm[lane]) ** 2 / variance
        tail = 1 + squared / TAIL_DEGREES
        state.log_likelihood[lane] = -0.5 * (math.log(variance) + (TAIL_DEGREES + 1) * math.log(tail))
        state.misfit[lane] = misfit = (1 + 1 / TAIL_DEGREES) * squared / tail
        bank.scale[lane] = min(max(bank.scale[lane] * (1 + rate * (misfit - 1)), SCALE_RANGE[0]), SCALE_RANGE[1])
    lead = 0.0
    for member in range(MEMBERS):
        lead += state.weight[member] * (state.log_likelihood[MEMBERS + member] - state.log_likelihood[member])
    most = MOST_LOG_ODDS_PER_DEG * state.turned_deg
    state.log_odds += min(max(SHIFT_TEMPERING * lead, -most), most)
    shifted = 1 / (1 + math.exp(-state.log_odds))
    kept, lasting, misfit = math.exp(-step_s / MEMORY_S), math.exp(-step_s / LASTING_MEMORY_S), 0.0
    for member in range(MEMBERS):
        twin = MEMBERS + member
        log_likelihood = (1 - shifted) * state.log_likelihood[member] + shifted * state.log_likelihood[twin]
        state.evidence[member] = kept * state.evidence[member] + TEMPERING * log_likelihood
        state.lasting_evidence[member] = lasting * state.lasting_evidence[member] + LASTING_TEMPERING * log_likelihood
        misfit += state.weight[member] * ((1 - shifted) * state.misfit[member] + shifted * state.misfit[twin])
    state.surprise -= math.expm1(-step_s / RECENT_S) * (CALM_SURPRISE + (1 - CALM_SURPRISE) * misfit - state.surprise)
    return shifted


@kernel
def _opinion(state: Record, bank: Record, twins: bool) -> _Opinion:
    first = MEMBERS if twins else 0
    depth = variance = disagreement = 0.0
    for member in range(MEMBERS):
        depth += state.weight[member] * bank.depth_mm[first + member]
        variance += state.weight[member] * bank.depth_mm2[first + member]
    for member in range(MEMBERS):
        disagreement += state.weight[member] * (bank.depth_mm[first + member] - depth) ** 2
    return _Opinion(depth, variance, disagreement)


@kernel
def _radius_mm(opinion: _Opinion) -> float:
    return math.sqrt(RADIUS_PER_VARIANCE * opinion.variance_mm2 + RADIUS_PER_DISAGREEMENT * opinion.disagreement_mm2)


@kernel
def _conclude(state: Record, bank: Record, shifted: float) -> tuple[float, float]:
    best, total = -math.inf, 0.0
    for member in range(MEMBERS):
        state.weight[member] = state.log_prior[member] + state.evidence[member] + state.lasting_evidence[member]
        best = max(best, state.weight[member])
    for member in range(MEMBERS):
        state.weight[member] = math.exp(state.weight[member] - best) / bank.depth_mm2[member]
        total += state.weight[member]
    for member in range(MEMBERS):
        state.weight[member] /= total
    members, twins = _opinion(state, bank, False), _opinion(state, bank, True)
    apart_mm = twins.depth_mm - members.depth_mm
    refuted = state.log_odds < LOG_ODDS_ANY_TIME - 1
    state.spent = refuted or twins.variance_mm2 - members.variance_mm2 + apart_mm**2 < SPENT_MM2
    radius_mm = _radius_mm(members) + min(2 * shifted, 1.0) * (_radius_mm(twins) - _radius_mm(members))
    underdog = min(shifted, 1 - shifted)
    radius_mm += RADIUS_PER_SHIFT * min(underdog / CREDIBLE_SHIFT, 1.0) * (1 - underdog) * abs(apart_mm)
    return members.depth_mm + shifted * apart_mm, radius_mm
