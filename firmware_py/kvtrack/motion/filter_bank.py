"""Small Kalman filters that run side by side, one in each lane of the innermost loops, which vectorise.

Each holds the horizontal position as a sum of terms,  (LR, AP) = Σ_k φ_k w_k,  where φ_k is a known signal and the
2-vector w_k is an Ornstein-Uhlenbeck process. The filters differ only in the covariances of those processes.
Only the lower triangle of each state covariance is kept.

A frame's position needs only `foresee` and `depth_given`, which read the covariances once. `advance`, `look_along` and
`observe` are the full filter, and run after the send.
"""

import math

from kvtrack.jit import kernel
from kvtrack.kernel_state import Record, record_type

TERMS, MEMBERS = 8, 16
STATES, LANES = 2 * TERMS, 2 * MEMBERS  # each member has a twin, MEMBERS lanes further on

BANK = record_type(
    belief=(STATES, LANES),
    covariance=(STATES, STATES, LANES),
    stationary=(TERMS, 3, LANES),  # each term's LR variance, covariance and AP variance
    spread=(STATES, LANES),  # P h
    value=(LANES,),  # h x
    variance=(LANES,),  # h P h
    scale=(LANES,),  # the learned size of the residual
    gain=(LANES,),
    signals=(TERMS,),
    lifetime_s=(TERMS,),
    scaled_share=(TERMS,),  # how far each term's noise follows `scale`
    restless=(TERMS,),  # 1 where it also follows the moment's unrest
    scratch=(STATES,),
    kept=(TERMS,),  # a, over the step foreseen
    renewed=(TERMS, LANES),  # and the share of Σ added
    across_mm=(LANES,),  # the position foreseen, in beam axes
    depth_mm=(LANES,),
    across_mm2=(LANES,),  # its covariance
    both_mm2=(LANES,),
    depth_mm2=(LANES,),
)


@kernel
def foresee(bank: Record, step_s: float, unrest: float, along: tuple[float, float]) -> None:
    """Fills in the position that each filter expects after the step, and its covariance, seen from `along`."""
    # These hold LR and AP until they are turned.
    x, z, xx, xz, zz = bank.across_mm, bank.depth_mm, bank.across_mm2, bank.both_mm2, bank.depth_mm2
    for lane in range(LANES):
        x[lane] = z[lane] = xx[lane] = xz[lane] = zz[lane] = 0.0
    for term in range(TERMS):
        bank.kept[term] = kept = math.exp(-step_s / bank.lifetime_s[term])
        lr, ap, signal, share = 2 * term, 2 * term + 1, bank.signals[term], bank.scaled_share[term]
        weight, renewed = signal * kept, (1 - kept**2) * (unrest if bank.restless[term] else 1.0)
        for lane in range(LANES):
            bank.renewed[term, lane] = renewed * (1 - share + share * bank.scale[lane])
            x[lane] += weight * bank.belief[lr, lane]
            z[lane] += weight * bank.belief[ap, lane]
        for lane in range(LANES):
            new = signal**2 * bank.renewed[term, lane]
            xx[lane] += weight**2 * bank.covariance[lr, lr, lane] + new * bank.stationary[term, 0, lane]
            xz[lane] += weight**2 * bank.covariance[ap, lr, lane] + new * bank.stationary[term, 1, lane]
            zz[lane] += weight**2 * bank.covariance[ap, ap, lane] + new * bank.stationary[term, 2, lane]
        for other in range(term):
            both, other_lr, other_ap = weight * bank.signals[other] * bank.kept[other], 2 * other, 2 * other + 1
            for lane in range(LANES):
                xx[lane] += 2 * both * bank.covariance[lr, other_lr, lane]
                xz[lane] += both * (bank.covariance[lr, other_ap, lane] + bank.covariance[ap, other_lr, lane])
                zz[lane] += 2 * both * bank.covariance[ap, other_ap, lane]
    sin, cos = along
    for lane in range(LANES):
        x[lane], z[lane] = cos * x[lane] - sin * z[lane], sin * x[lane] + cos * z[lane]
        depth_mm2 = sin * sin * xx[lane] + 2 * sin * cos * xz[lane] + cos * cos * zz[lane]
        xz[lane] = sin * cos * (xx[lane] - zz[lane]) + (cos * cos - sin * sin) * xz[lane]
        xx[lane], zz[lane] = xx[lane] + zz[lane] - depth_mm2, depth_mm2


@kernel
def depth_given(bank: Record, across_mm: float, noise_mm2: float, depth_mm: float, depth_noise_mm2: float) -> None:
    """Corrects the depth foreseen, and its variance, by a measurement across the beam and one along it."""
    for lane in range(LANES):
        gain = bank.both_mm2[lane] / (bank.across_mm2[lane] + noise_mm2)
        value = bank.depth_mm[lane] + gain * (across_mm - bank.across_mm[lane])
        variance = bank.depth_mm2[lane] - gain * bank.both_mm2[lane]
        gain = variance / (variance + depth_noise_mm2)
        bank.depth_mm[lane], bank.depth_mm2[lane] = value + gain * (depth_mm - value), (1 - gain) * variance


@kernel
def advance(bank: Record) -> None:
    """Takes the step foreseen:  x ← a x  and  P ← a P aᵀ + (1 − a²) Σ,  with a = exp(−step / lifetime)."""
    for i in range(STATES):
        own = bank.kept[i // 2]
        for lane in range(LANES):
            bank.belief[i, lane] *= own
        for j in range(i + 1):
            both = own * bank.kept[j // 2]
            for lane in range(LANES):
                bank.covariance[i, j, lane] *= both
    for term in range(TERMS):
        lr, ap = 2 * term, 2 * term + 1
        for lane in range(LANES):
            amount = bank.renewed[term, lane]
            bank.covariance[lr, lr, lane] += amount * bank.stationary[term, 0, lane]
            bank.covariance[ap, lr, lane] += amount * bank.stationary[term, 1, lane]
            bank.covariance[ap, ap, lane] += amount * bank.stationary[term, 2, lane]


@kernel
def look_along(bank: Record, direction: tuple[float, float]) -> None:
    """Fills in each filter's `value` and `variance` of the position along an (LR, AP) direction."""
    weights = bank.scratch
    for term in range(TERMS):
        weights[2 * term], weights[2 * term + 1] = bank.signals[term] * direction[0], bank.signals[term] * direction[1]
    for lane in range(LANES):
        bank.value[lane] = bank.variance[lane] = 0.0
    for i in range(STATES):
        for lane in range(LANES):
            bank.spread[i, lane] = 0.0
        for j in range(STATES):
            row, column, weight = max(i, j), min(i, j), weights[j]
            for lane in range(LANES):
                bank.spread[i, lane] += weight * bank.covariance[row, column, lane]
        weight = weights[i]
        for lane in range(LANES):
            bank.value[lane] += weight * bank.belief[i, lane]
            bank.variance[lane] += weight * bank.spread[i, lane]


@kernel
def observe(bank: Record, measured_mm: float, noise_mm2: float) -> None:
    """The Kalman update for a measurement along the direction last looked along."""
    for i in range(STATES):
        for lane in range(LANES):
            bank.gain[lane] = bank.spread[i, lane] / (bank.variance[lane] + noise_mm2)
            bank.belief[i, lane] += bank.gain[lane] * (measured_mm - bank.value[lane])
        for j in range(i + 1):
            for lane in range(LANES):
                bank.covariance[i, j, lane] -= bank.gain[lane] * bank.spread[j, lane]


@kernel
def fork(bank: Record, from_twins: bool) -> None:
    """Makes each member and its twin the same, as the one or the other."""
    source, target = (MEMBERS, 0) if from_twins else (0, MEMBERS)
    for member in range(MEMBERS):
        bank.scale[target + member] = bank.scale[source + member]
    for i in range(STATES):
        for member in range(MEMBERS):
            bank.belief[i, target + member] = bank.belief[i, source + member]
        for j in range(i + 1):
            for member in range(MEMBERS):
                bank.covariance[i, j, target + member] = bank.covariance[i, j, source + member]


@kernel
def unsettle_twins(bank: Record, direction: tuple[float, float], variance_mm2: float) -> None:
    """Adds doubt along an (LR, AP) direction to the twins' first term, the offset."""
    lr, ap = direction
    for lane in range(MEMBERS, LANES):
        bank.covariance[0, 0, lane] += variance_mm2 * lr * lr
        bank.covariance[1, 0, lane] += variance_mm2 * lr * ap
        bank.covariance[1, 1, lane] += variance_mm2 * ap * ap
