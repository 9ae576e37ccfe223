"""A map of relaxation times from aligned echoes, with its quality and its excluded voxels."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np
from scipy import ndimage

from KneeSegLib.core.errors import InputError
from KneeSegLib.geometry.grid import Array
from KneeSegLib.relaxation.fitting import DecayFit, estimate_residual_noise, fit_decays
from KneeSegLib.relaxation.noise import estimate_spatial_noise
from KneeSegLib.relaxation.signal_models import DessParameters, compute_dess_curves, compute_exponential_curves
from KneeSegLib.relaxation.stimulated_echoes import select_echo_train_model

Quantity = Literal["T2", "T2*", "T1rho"]
FLUID_THRESHOLDS_MS: dict[Quantity, float] = {"T2": 100.0, "T2*": 100.0, "T1rho": 130.0}
"""The time above which a voxel counts as mostly fluid."""
_MAX_NOISY_TIME_RATIO, _MIN_FLUID_CLUSTER_SIZE = 2.0, 3
_MIN_TIME_MS = 1.0
_MIN_SNR = 3.0
_MAX_RESIDUAL_IN_NOISE_SD, _MAX_RESIDUAL_FRACTION = 2.5, 0.1
_SAMPLE_SIZE = 2048


class VoxelStatus(IntEnum):
    """Whether a voxel has a relaxation time, or why not. The values are stored in files."""

    NO_SIGNAL = 0
    VALID = 1
    POOR_FIT = 2
    FLUID = 3


@dataclass(frozen=True, eq=False)
class RelaxationMap:
    """The fit of each voxel. All arrays are shaped like one echo.

    Attributes:
        time_ms: The relaxation time; 0 unless the status is VALID.
        status: A VoxelStatus.
        r_squared: The coefficient of determination.
        standard_error_ms: The standard error of the fitted time, which also judges a fit to two echoes.
        model: The signal model's name.
        noise_sd: The noise that the fit allowed for.
        refocusing_degrees: The refocusing angle at the center of the slice, if it was estimated.
    """

    time_ms: Array
    status: Array
    r_squared: Array
    standard_error_ms: Array
    model: str
    noise_sd: float
    refocusing_degrees: float | None


def compute_relaxation_map(
    echoes: Sequence[Array],
    times_ms: Sequence[float],
    *,
    quantity: Quantity = "T2",
    stimulated_echoes: bool = False,
    dess: DessParameters | None = None,
    tissue_mask: Array | None = None,
    noise_sd: float | None = None,
    slice_axis: int = 0,
) -> RelaxationMap:
    """Fit every voxel that has signal.

    Args:
        echoes: Aligned 3D magnitude arrays, by ascending time. NaN marks a voxel that was not acquired.
        times_ms: Their echo or spin-lock times. Not used with `dess`.
        quantity: What the decay measures.
        stimulated_echoes: Whether the echoes are one spin-echo train.
        dess: The sequence parameters, if the echoes are the two of a DESS scan.
        tissue_mask: Where to estimate the noise and the refocusing angle. The default is the bright voxels.
        noise_sd: The noise SD, if it is known. 0 gives ordinary least squares.
        slice_axis: The array axis that is perpendicular to the slices.

    Raises:
        InputError: If the echoes are too few for the model, have no signal, or do not decay.
    """
    _check_echo_count(len(echoes), stimulated_echoes, dess)
    signals = np.stack(echoes, axis=-1, dtype=np.float32)
    signals[~np.isfinite(signals).all(axis=-1)] = 0
    mean_signal = signals.mean(axis=-1)
    tissue_mask = (mean_signal >= mean_signal.mean() if tissue_mask is None else tissue_mask) & (mean_signal > 0)
    if not tissue_mask.any():
        raise InputError("The echoes have no signal in the tissue to be measured.")
    sample = signals[tissue_mask]
    sample = sample[np.random.default_rng(0).permutation(len(sample))[:_SAMPLE_SIZE]]
    if np.median(sample[:, -1] - sample[:, :-1].max(axis=1)) >= 0:
        raise InputError(
            "The signal does not decay from the first echo to the last. Check the order of the echoes and of `times`, "
            "and that all echoes were saved with one intensity scale."
        )
    model, refocusing_degrees = "mono-exponential", None
    if dess:
        model, curves = "DESS (Sveinsson 2017)", compute_dess_curves(dess)
    elif stimulated_echoes:
        train = select_echo_train_model(sample, np.asarray(times_ms, float))
        model, curves, refocusing_degrees = train.name, train.curves, train.refocusing_degrees
        signals, sample = signals[..., train.first_echo_index :], sample[:, train.first_echo_index :]
    else:
        curves = compute_exponential_curves(times_ms)
    if noise_sd is None and curves.shape[1] > 2:
        noise_sd = estimate_residual_noise(sample, curves)
    elif noise_sd is None:
        noise_sd = estimate_spatial_noise(signals[..., -1], tissue_mask, slice_axis)
    fit_mask = tissue_mask | (signals.max(axis=-1) > _MIN_SNR * noise_sd)
    fit = fit_decays(signals[fit_mask], curves, noise_sd)

    def scatter_values(values: Array) -> Array:
        result = np.zeros(fit_mask.shape, values.dtype)
        result[fit_mask] = values
        return result

    times, errors = scatter_values(fit.time_ms), scatter_values(fit.standard_error_ms)
    is_fluid = _find_fluid(times, errors, FLUID_THRESHOLDS_MS[quantity], slice_axis)
    status = _classify_voxels(fit, noise_sd, is_fluid[fit_mask])
    return RelaxationMap(
        time_ms=scatter_values(fit.time_ms * (status == VoxelStatus.VALID)),
        status=scatter_values(status),
        r_squared=scatter_values(fit.r_squared),
        standard_error_ms=errors,
        model=model,
        noise_sd=noise_sd,
        refocusing_degrees=refocusing_degrees,
    )


def _check_echo_count(echo_count: int, stimulated_echoes: bool, dess: DessParameters | None) -> None:
    if dess and echo_count != 2:
        raise InputError(f"`dess` needs the two echoes as separate images, got {echo_count}.")
    if echo_count < (minimum := 3 if stimulated_echoes else 2):
        raise InputError(f"The fit needs {minimum} or more echoes, got {echo_count}.")


def _find_fluid(times_ms: Array, errors_ms: Array, threshold_ms: float, slice_axis: int) -> Array:
    """Find the voxels above `threshold_ms`, except isolated ones that noise explains.

    Excluding those too would truncate the distribution of noisy times, and so shorten the mean.
    """
    is_above = times_ms > threshold_ms
    counts = is_above.astype(np.uint8)
    for axis in {0, 1, 2} - {slice_axis}:
        counts = ndimage.correlate1d(counts, [1, 1, 1], axis, mode="constant")
    times = times_ms[is_above]
    is_significant = times > threshold_ms * np.minimum(1 + 2 * errors_ms[is_above] / times, _MAX_NOISY_TIME_RATIO)
    is_above[is_above] = is_significant | (counts[is_above] >= _MIN_FLUID_CLUSTER_SIZE)
    return np.asarray(is_above)


def _classify_voxels(fit: DecayFit, noise_sd: float, is_fluid: Array) -> Array:
    # A threshold on R squared would exclude slow decays more often than fast ones, and so bias the means.
    max_residual = np.maximum(_MAX_RESIDUAL_IN_NOISE_SD * noise_sd, _MAX_RESIDUAL_FRACTION * fit.peak_signal)
    status = np.full(len(fit.time_ms), VoxelStatus.VALID, np.uint8)
    status[is_fluid] = VoxelStatus.FLUID
    status[(fit.residual_rms > max_residual) | (fit.time_ms < _MIN_TIME_MS)] = VoxelStatus.POOR_FIT
    status[fit.peak_signal <= _MIN_SNR * noise_sd] = VoxelStatus.NO_SIGNAL
    return status
