"""Removes fluid-filled defects from cartilage.

A fine network that sees a few centimeters at a time bridges a focal defect. Compared with the rest of that cartilage
in the same scan, the defect is much brighter through its whole depth. Dark patches are left alone: on real scans they
are cartilage.
"""

from dataclasses import dataclass

import numpy as np

from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.resampling import resample_linear, smooth_volume
from KneeSegLib.prediction.cartilage_masks import compute_cartilage_mask

_SPACING_MM = 1.0
_DEPTH_SIGMA_MM, _WALL_SIGMA_MM, _FLUID_SIGMA_MM, _LEVEL_SIGMA_MM = 0.85, 1.5, 2.0, 6.0
_LOG_OFFSET = np.float32(0.15)  # keeps the logarithm of noise small
_MIN_LOG_CONTRAST, _MIN_LOG_SPREAD, _MIN_VOXEL_COUNT = 0.25, 0.05, 200
_MIN_THICKNESS_MM = 0.9  # the blurred edge between bone and fluid looks like cartilage this thick


@dataclass(frozen=True, eq=False)
class _CartilageSignal:
    """One cartilage's log signal, on a 1 mm grid."""

    weights: Volume
    is_bright: Array
    """Where the cartilage is brighter through its whole depth than it can be."""
    is_off_bone: Array
    level: Array
    """The typical value nearby, which follows the coil's sensitivity and not a lesion."""
    voxel_offsets: Array
    """From `level`: each voxel's own value, and then the mean over the cartilage's depth."""
    depth_offsets: Array


def _estimate_mode(values: Array) -> tuple[float, float]:
    """Estimate the mode and the standard deviation from the shortest interval that holds half of `values`."""
    ordered, half = np.sort(values), len(values) // 2
    widths = ordered[half : 2 * half] - ordered[:half]
    start = int(widths.argmin())
    return float(ordered[start + half // 2]), max(float(widths[start]) / 1.35, _MIN_LOG_SPREAD)


def _smooth_weighted(values: Array, weights: Volume, sigma_mm: float) -> tuple[Array, Array]:
    """Compute the weighted mean around each voxel, and the weight that it rests on."""
    support = smooth_volume(weights, sigma_mm).values
    return smooth_volume(weights.with_values(values * weights.values), sigma_mm).values / (support + 1e-5), support


def _measure_signal(image: Volume, cartilage_mask: Array, bone: Volume) -> _CartilageSignal | None:
    # Voxels that touch the bone share its signal.
    fine_weights = cartilage_mask * np.clip(1 - 3 * smooth_volume(bone, 0.5).values, 0, 1)
    weights = resample_linear(image.with_values(fine_weights), image.grid.with_spacing(_SPACING_MM))
    signal = resample_linear(image.with_values(fine_weights * image.values), weights.grid).values
    depth_means, support = _smooth_weighted(signal / (weights.values + 1e-5), weights, _DEPTH_SIGMA_MM)
    is_solid = (weights.values > 0.3) & (support > 0.15)
    if np.count_nonzero(is_solid) < _MIN_VOXEL_COUNT:
        return None
    depth_means = np.log(depth_means + _LOG_OFFSET)
    mode, spread = _estimate_mode(depth_means[is_solid])
    inliers = weights.with_values(weights.values / (1 + np.square(np.square((depth_means - mode) / (2.5 * spread)))))
    level = mode + _smooth_weighted(depth_means - mode, inliers, _LEVEL_SIGMA_MM)[0]
    depth_offsets = depth_means - level
    is_bright = is_solid & (depth_offsets > max(4 * _estimate_mode(depth_offsets[is_solid])[1], _MIN_LOG_CONTRAST))
    if not is_bright.any():
        return None
    voxels = np.log(np.maximum(resample_linear(image, weights.grid).values, 0) + _LOG_OFFSET)
    is_off_bone = resample_linear(bone, weights.grid).values < 0.05
    return _CartilageSignal(weights, is_bright, is_off_bone, level, voxels - level, depth_offsets)


def _compute_loss(signal: _CartilageSignal, image: Volume, cartilage_mask: Array) -> Array:
    """Compute, on the image's grid, 0 in cartilage, 0.5 at its true edge and about 1 beyond."""
    weights = signal.weights

    def upsample(values: Array) -> Array:
        return resample_linear(weights.with_values(values), image.grid).values

    bright_weights = weights.with_values(weights.values * signal.is_bright)
    contrast, support = _smooth_weighted(signal.depth_offsets, bright_weights, _WALL_SIGMA_MM)
    defect = upsample(signal.depth_offsets * contrast / (contrast**2 + 1e-4) * np.clip(support / 0.02, 0, 1))
    purity = 4 * np.maximum(signal.voxel_offsets, 0) ** 3 * signal.is_off_bone * signal.is_bright
    fluid_offset, support = _smooth_weighted(signal.voxel_offsets, weights.with_values(purity), _FLUID_SIGMA_MM)
    level = np.exp(signal.level)
    fluid_excess = level * np.expm1(np.maximum(fluid_offset, _MIN_LOG_CONTRAST))
    gain = np.clip(support / 0.01, 0, 1) / fluid_excess
    fluid = smooth_volume(image, 0.3).values * upsample(gain)
    fluid -= upsample((level - _LOG_OFFSET + 0.05 * fluid_excess) * gain)
    # For a layer of up to about 1 mm, its smoothed mask is proportional to its thickness.
    thickness = smooth_volume(image.with_values(cartilage_mask & (fluid < 0.5)), 1.0).values * (2 * np.pi) ** 0.5
    return np.asarray(np.maximum(np.minimum(defect, 0.5 + _MIN_THICKNESS_MM - thickness), fluid))


def remove_fluid_defects(maps: tuple[Volume, Volume], image: Volume) -> None:
    """Remove from the cartilage of `maps` (the bone, and the bone with its cartilage) what `image` shows as fluid."""
    bone, bone_and_cartilage = maps
    cartilage_mask = compute_cartilage_mask(bone.values, bone_and_cartilage.values)
    if not cartilage_mask.any():
        return
    region = bone.grid.get_bounding_box(cartilage_mask, 2)
    image, bone, cartilage_mask = resample_linear(image, bone.grid[region]), bone[region], cartilage_mask[region]
    if signal := _measure_signal(image, cartilage_mask, bone.with_values(bone.values > 0.5)):
        ceiling = np.maximum(1 - _compute_loss(signal, image, cartilage_mask), bone.values)
        np.minimum(bone_and_cartilage.values[region], ceiling, out=bone_and_cartilage.values[region])
