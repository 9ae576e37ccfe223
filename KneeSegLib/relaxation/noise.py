"""Rician noise in magnitude images."""

from functools import cache

import numpy as np

from KneeSegLib.geometry.grid import Array

_SNR_STEP, _MAX_SNR = 0.02, 100.0
_MEDIAN_ABSOLUTE_NORMAL = 0.6745


@cache
def _tabulate_moments() -> tuple[Array, Array]:
    from scipy.special import i0e, i1e

    snr = np.arange(0, _MAX_SNR + _SNR_STEP, _SNR_STEP)
    argument = snr**2 / 4
    mean = np.sqrt(np.pi / 2) * ((1 + 2 * argument) * i0e(argument) + 2 * argument * i1e(argument))
    return (mean - snr).astype(np.float32), 2 + snr**2 - mean**2


def _find_table_indices(signals: Array, noise_sd: float) -> Array:
    return np.asarray(np.clip(signals * (1 / (noise_sd * _SNR_STEP)) + 0.5, 0, _MAX_SNR / _SNR_STEP)).astype(np.intp)


def compute_noise_floor(signals: Array, noise_sd: float) -> Array:
    """Return the amount by which the expected magnitude exceeds each of the noise-free `signals`."""
    return np.asarray(noise_sd * _tabulate_moments()[0].take(_find_table_indices(signals, noise_sd)))


def compute_relative_variance(signals: Array, noise_sd: float) -> Array:
    """Return each magnitude's variance over `noise_sd` squared: 0.43 without signal, rising to 1."""
    return np.asarray(_tabulate_moments()[1][_find_table_indices(signals, noise_sd)])


def estimate_spatial_noise(values: Array, mask: Array, slice_axis: int) -> float:
    """Estimate the noise SD of a 3D array within `mask` from its finest diagonal in-plane wavelet coefficients.

    Interpolated images give an underestimate, and so a smaller correction of the noise floor.
    """
    values, mask = np.moveaxis(values, slice_axis, 0).astype(np.float32), np.moveaxis(mask, slice_axis, 0)
    coefficients = np.diff(np.diff(values, axis=1), axis=2)[mask[:, 1:, 1:]] / 2
    return float(np.median(np.abs(coefficients))) / _MEDIAN_ABSOLUTE_NORMAL if coefficients.size else 0.0
