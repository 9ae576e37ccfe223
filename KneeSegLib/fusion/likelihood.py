"""Weighing a fused structure against the signal of every series.

A network sees one series, and is unsure where its contrast or its slices hide a boundary. Together the contrasts
separate a meniscus from fluid, fat and cartilage. The signal of each class is estimated from the study itself.
"""

from collections.abc import Sequence

import numpy as np

from KneeSegLib.fusion.weighting import Observation, compute_weights
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.interpolation import interpolate_values
from KneeSegLib.geometry.resampling import smooth_volume

_BAND_SIGMA_MM, _MIN_BAND_DENSITY = 1.2, 0.05
_MIN_PROBABILITY = 0.002
_MIN_SIGNAL_DEVIATION = 0.03
_DEGREES_OF_FREEDOM = 4
_LIKELIHOOD_EXPONENT = 1.25


def apply_signal_likelihood(fused: Volume, observations: Sequence[Observation]) -> Volume:
    """Update the probabilities `fused` by Bayes' rule, with each series weighted as in the fusion."""
    band_mask = smooth_volume(fused, _BAND_SIGMA_MM).values > _MIN_BAND_DENSITY
    points, prior = fused.grid.get_mask_points(band_mask), fused.values[band_mask]
    weights, _ = compute_weights(observations)
    log_ratio = np.zeros(len(points), np.float32)
    for observation, weight in zip(observations, interpolate_values(weights, points).T, strict=True):
        signal = observation.sample_map(observation.series.scan.volume, points)
        inside, outside = (_compute_log_likelihood(signal, weight * fraction**2) for fraction in (prior, 1 - prior))
        log_ratio += weight * (inside - outside)
    prior, values = prior.clip(0, 1 - _MIN_PROBABILITY), fused.values.copy()
    weighted_prior = prior * np.exp(_LIKELIHOOD_EXPONENT * log_ratio)
    values[band_mask] = weighted_prior / (weighted_prior + 1 - prior)
    return fused.with_values(values)


def _compute_log_likelihood(signal: Array, weights: Array) -> Array:
    """Fit Student's t distribution to `signal` by its weighted moments, and return each value's log density."""
    weights = weights / (weights.sum() + 1e-6)
    squares = np.square(signal - weights @ signal)
    variance = weights @ squares + _MIN_SIGNAL_DEVIATION**2
    return np.asarray(
        -(np.log(variance) + (_DEGREES_OF_FREEDOM + 1) * np.log1p(squares / (_DEGREES_OF_FREEDOM * variance))) / 2
    )
