"""Allowance for the stimulated echoes of multi-echo spin echo.

They come from a refocusing angle below 180 degrees, at the center of the slice and more so at its edges. Headers give
neither the true angle nor the slice profile, so both are estimated from the echoes, once for the whole scan.
"""

from dataclasses import dataclass

import numpy as np

from KneeSegLib.geometry.grid import Array
from KneeSegLib.relaxation.fitting import estimate_residual_noise, match_curves, pool_decays
from KneeSegLib.relaxation.signal_models import RELAXATION_TIMES_MS, compute_echo_train, compute_exponential_curves

_PEAK_ANGLES_DEGREES = np.linspace(180, 105, 16)
_PROFILE_WIDTH_RATIOS = np.array([0, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.15, 1.3, 1.5])
"""The excited width over the refocused one. 0 is uniform refocusing, as in a 3D sequence."""
_SLICE_POSITIONS = (np.arange(8) + 0.5) / 4
_ANGLE_STEP_DEGREES = 2.5
_MIN_ECHO_COUNT, _MAX_ECHO_NUMBER = 4, 32
_ECHO_NUMBER_TOLERANCE = 0.05
_MODEL_ERROR = 0.001
"""The RMS residual, as a fraction of the signal, below which two candidates fit equally well."""
_IDEAL_TRAIN_PRIOR = 30
"""The weight of the first candidate, which has no stimulated echoes, so that its many neighbors do not outweigh it."""


@dataclass(frozen=True, eq=False)
class EchoTrainModel:
    """The curves of a train's echoes from `first_echo_index` on, and the refocusing angle if it was estimated."""

    name: str
    curves: Array
    first_echo_index: int = 0
    refocusing_degrees: float | None = None


def find_echo_numbers(times_ms: Array) -> Array | None:
    """Return the ascending `times_ms` as multiples of the first, or None if they are not integer multiples."""
    if times_ms[0] <= 0:
        return None
    ratios = times_ms / times_ms[0]
    return np.rint(ratios).astype(int) if np.allclose(ratios, np.rint(ratios), 0.005, _ECHO_NUMBER_TOLERANCE) else None


def select_echo_train_model(signals: Array, times_ms: Array) -> EchoTrainModel:
    """Estimate the extended phase graph of a train. If the echoes do not determine or follow one, omit the first.

    Args:
        signals: A sample of tissue voxels, shaped (voxels, echoes).
        times_ms: The ascending echo times.
    """
    fallback = EchoTrainModel("mono-exponential without the first echo", compute_exponential_curves(times_ms[1:]), 1)
    echo_numbers = find_echo_numbers(times_ms)
    if len(times_ms) < _MIN_ECHO_COUNT or echo_numbers is None or echo_numbers[-1] > _MAX_ECHO_NUMBER:
        return fallback
    candidates, angles = _tabulate_candidates(times_ms, echo_numbers)
    prior = np.r_[_IDEAL_TRAIN_PRIOR, np.ones(len(candidates) - 1)]
    curves = candidates[0]
    for _ in range(3):  # The noise floor depends on the curves, whose misfit the first noise estimate includes.
        noise_sd = estimate_residual_noise(signals, curves)
        decays = pool_decays(signals, curves, noise_sd)
        residuals = np.array([_compute_mean_square_residual(decays, candidate) for candidate in candidates])
        variance = (_MODEL_ERROR * decays.max(axis=1).mean()) ** 2 + noise_sd**2 / signals.size
        # A weighted mean, because the best candidate alone would jump between two scans of one protocol.
        weights = prior * np.exp((residuals.min() - residuals) / (2 * variance))
        curves = np.average(candidates, axis=0, weights=weights)
    later_decays = decays[:, 1:]
    exponential_residual = _compute_mean_square_residual(later_decays, fallback.curves)
    if _compute_mean_square_residual(later_decays, curves[:, 1:]) > 2 * exponential_residual + variance:
        return fallback
    return EchoTrainModel("extended phase graph", curves, 0, round(float(np.average(angles, weights=weights)), 1))


def _compute_mean_square_residual(decays: Array, curves: Array) -> float:
    return float(np.square(decays - match_curves(decays, curves)[1]).mean())


def _tabulate_candidates(times_ms: Array, echo_numbers: Array) -> tuple[Array, Array]:
    """Return unit curves (candidates, relaxation times, echoes) averaged over the slice, and their peak angles."""
    # Below a T2 of one echo spacing, the later echoes are mostly stimulated and mimic a long T2. The table stays
    # unambiguous if those rows decay exponentially from the curve at that limit.
    echo_spacing = float(times_ms[-1] / echo_numbers[-1])
    limited_times = np.maximum(RELAXATION_TIMES_MS, echo_spacing)
    excess_decay = np.exp(-np.outer(1 / RELAXATION_TIMES_MS - 1 / limited_times, times_ms - times_ms[0]))
    trains = excess_decay * [
        compute_echo_train(limited_times, echo_spacing, echo_numbers[-1], degrees)[:, echo_numbers - 1]
        for degrees in np.arange(0, 181, _ANGLE_STEP_DEGREES)
    ]
    profiles = np.exp(-np.square(np.outer(_PROFILE_WIDTH_RATIOS, _SLICE_POSITIONS)))
    candidates = []
    for peak in np.radians(_PEAK_ANGLES_DEGREES):
        # Depending on the pulse's design, a Gaussian describes the angle or the refocused fraction.
        angles = np.concatenate([peak * profiles, 2 * np.arcsin(np.sin(peak / 2) * np.sqrt(profiles[1:]))])
        indices = np.rint(np.degrees(angles) / _ANGLE_STEP_DEGREES).astype(int)
        excitation = np.sin(peak / 2 * np.exp(-np.square(_SLICE_POSITIONS)))
        candidates.append(np.einsum("z,czte->cte", excitation, trains[indices]))
    curves = np.concatenate(candidates)
    return curves / np.linalg.norm(curves, axis=2, keepdims=True), np.repeat(_PEAK_ANGLES_DEGREES, len(candidates[0]))
