"""Least-squares fit of tabulated decay curves to many voxels at once.

The amplitude is linear, so the best curve is the one with the largest normalized projection: one matrix product for
all voxels, with no starting value and no local minimum.
"""

from dataclasses import dataclass

import numpy as np

from KneeSegLib.geometry.grid import Array
from KneeSegLib.relaxation.noise import compute_noise_floor, compute_relative_variance
from KneeSegLib.relaxation.signal_models import RELAXATION_TIMES_MS

_LOG_STEP = float(np.log(RELAXATION_TIMES_MS[1] / RELAXATION_TIMES_MS[0]))
_CHUNK_SIZE = 2048  # voxels whose projections fit in the processor's cache
_RICIAN_ITERATION_COUNT = 4
_NOISE_ITERATION_COUNT = 3
_MAX_GROUP_COUNT, _NORMAL_INTERQUARTILE_RANGE = 8, 1.349
_MAX_RELATIVE_BIAS = 0.25  # Beyond this, the second-order expansion does not hold.
_EPSILON = 1e-30


@dataclass(frozen=True, eq=False)
class DecayFit:
    """The fit of each voxel. All arrays are shaped (voxels,).

    Attributes:
        time_ms: The relaxation time, within the range of RELAXATION_TIMES_MS.
        standard_error_ms: Its standard error, from the noise or the voxel's residual, whichever is larger.
        peak_signal: The fitted signal of the strongest echo.
        residual_rms: The root mean square of the residuals.
        r_squared: The coefficient of determination, from 0 to 1. Two echoes leave no residual to judge by.
    """

    time_ms: Array
    standard_error_ms: Array
    peak_signal: Array
    residual_rms: Array
    r_squared: Array


def fit_decays(signals: Array, curves: Array, noise_sd: float = 0.0) -> DecayFit:
    """Fit an amplitude and a relaxation time to each voxel.

    Args:
        signals: Finite magnitudes, shaped (voxels, echoes).
        curves: A table from `signal_models`.
        noise_sd: The SD of the complex noise. If it is positive, the fit is to the expected Rician magnitude, and the
            estimator's second-order bias is removed. 0 gives ordinary least squares.
    """
    curves = _normalize_curves(curves)
    unit_bias, unit_error = _tabulate_estimator_errors(curves)
    echo_count, rows = curves.shape[1], np.arange(len(curves))
    fields = np.empty((5, len(signals)), np.float32)
    for start in range(0, len(signals), _CHUNK_SIZE):
        chunk = signals[start : start + _CHUNK_SIZE].astype(float)
        positions, fitted, residual_squares = _fit_magnitudes(chunk, curves, noise_sd)
        amplitudes = np.linalg.norm(fitted, axis=1) + _EPSILON
        bias = np.interp(positions, rows, unit_bias) * (noise_sd / amplitudes) ** 2
        times = RELAXATION_TIMES_MS[0] * np.exp(_LOG_STEP * positions) / (1 + np.clip(bias, 0, _MAX_RELATIVE_BIAS))
        voxel_noise = np.maximum(noise_sd, np.sqrt(residual_squares / max(echo_count - 2, 1)))
        fields[:, start : start + _CHUNK_SIZE] = (
            times,
            times * np.minimum(np.interp(positions, rows, unit_error) * voxel_noise / amplitudes, 10),
            fitted.max(axis=1),
            np.sqrt(residual_squares / echo_count),
            np.maximum(1 - (residual_squares + _EPSILON) / (echo_count * chunk.var(axis=1) + _EPSILON), 0),
        )
    return DecayFit(*fields)


def estimate_residual_noise(signals: Array, curves: Array) -> float:
    """Estimate the noise SD from the median residual of `signals`, shaped (voxels, three or more echoes)."""
    curves, noise_sd = _normalize_curves(curves), 0.0
    for _ in range(_NOISE_ITERATION_COUNT):
        _, fitted, residual_squares = _fit_magnitudes(signals.astype(float), curves, noise_sd)
        variances = compute_relative_variance(fitted, noise_sd) if noise_sd else np.ones(fitted.shape)
        # The two parameters absorb the variance of the two strongest echoes.
        total_variances = np.sort(variances, axis=1)[:, :-2].sum(axis=1)
        chi_squared_median = (1 - 2 / (9 * (curves.shape[1] - 2))) ** 3  # Wilson-Hilferty, per degree of freedom
        noise_sd = float(np.sqrt(np.median(residual_squares / total_variances) / chi_squared_median))
    return noise_sd


def pool_decays(signals: Array, curves: Array, noise_sd: float) -> Array:
    """Average the voxels that have similar times into nearly noise-free decays, shaped (groups, echoes).

    There are only as many groups as the noise lets the times resolve, because grouping by noise distorts the decays.
    """
    fit = fit_decays(signals, curves, noise_sd)
    spread = np.ptp(np.quantile(np.log(fit.time_ms), [0.25, 0.75])) / _NORMAL_INTERQUARTILE_RANGE
    resolved_count = spread / (np.median(fit.standard_error_ms / fit.time_ms) + _EPSILON)
    group_count = int(np.clip(resolved_count, 1, min(_MAX_GROUP_COUNT, len(signals))))
    groups = np.array_split(np.square(signals[np.argsort(fit.time_ms)], dtype=float), group_count)
    return np.sqrt(np.maximum([group.mean(axis=0) - 2 * noise_sd**2 for group in groups], 0))


def _normalize_curves(curves: Array) -> Array:
    return np.asarray(curves / np.maximum(np.linalg.norm(curves, axis=1, keepdims=True), 1e-300))


def _fit_magnitudes(signals: Array, curves: Array, noise_sd: float) -> tuple[Array, Array, Array]:
    """Return each voxel's continuous row index in `curves`, its noise-free signals and its sum of squared residuals."""
    corrected = signals
    if noise_sd:
        # The noise floor varies slowly with the fit, so the nearest row in single precision is enough to find it.
        magnitudes, table = signals.astype(np.float32), curves.astype(np.float32)
        estimates = magnitudes
        for _ in range(_RICIAN_ITERATION_COUNT):
            shapes = table.take((estimates @ table.T).argmax(axis=1), axis=0)
            floor = compute_noise_floor(shapes * np.einsum("ve,ve->v", estimates, shapes)[:, None], noise_sd)
            estimates = magnitudes - floor
        corrected = signals - floor
    positions, fitted = match_curves(corrected, curves)
    return positions, fitted, np.square(corrected - fitted).sum(axis=1)


def match_curves(signals: Array, curves: Array) -> tuple[Array, Array]:
    """Return each voxel's continuous row index in `curves`, and its least-squares signals."""
    projections = signals @ _normalize_curves(curves).T
    best_rows = projections.argmax(axis=1)
    rows = np.clip(best_rows, 1, len(curves) - 2)
    before, center, after = projections.take(np.arange(len(rows)) * len(curves) + rows + [[-1], [0], [1]])
    offsets = np.clip((after - before) / (2 * np.maximum(2 * center - before - after, _EPSILON)), -1, 1)
    positions = np.where(rows == best_rows, rows + offsets, best_rows)
    lower_rows = np.minimum(positions.astype(np.intp), len(curves) - 2)
    shapes = curves[lower_rows] + (positions - lower_rows)[:, None] * np.diff(curves, axis=0)[lower_rows]
    amplitudes = np.einsum("ve,ve->v", signals, shapes) / (np.einsum("ve,ve->v", shapes, shapes) + _EPSILON)
    return positions, shapes * np.maximum(amplitudes, 0)[:, None]


def _tabulate_estimator_errors(curves: Array) -> tuple[Array, Array]:
    """Return the relaxation time's relative bias (Box 1971) and relative SD for unit curves in unit noise.

    Without this correction, the mean of noisy times is too long, because a time is the reciprocal of a fitted rate.
    """
    slopes = np.gradient(curves, _LOG_STEP, axis=0)
    curvatures = np.gradient(slopes, _LOG_STEP, axis=0)
    variances = 1 / (np.square(slopes).sum(axis=1) + _EPSILON)
    return variances / 2 * (1 - variances * (slopes * curvatures).sum(axis=1)), np.sqrt(variances)
