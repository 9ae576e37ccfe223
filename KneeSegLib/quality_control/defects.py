"""Locating full-thickness cartilage defects, which are either disease or the errors that change measures most."""

import numpy as np

from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.morphology import erode_along_axis
from KneeSegLib.geometry.resampling import resample_linear
from KneeSegLib.morphometry.defect_detection import RIM_WIDTH_MM, SurfaceSamples, detect_defects
from KneeSegLib.morphometry.thickness import compute_outward_normals, compute_thickness
from KneeSegLib.prediction.cartilage_masks import compute_cartilage_mask
from KneeSegLib.quality_control.uncertainty import Finding

_MIN_FOOTPRINT_THICKNESS_MM = 1.0
_MAX_FIT_DISTANCE_MM = 4.0
_MIN_AREA_MM2 = 5.0  # Half that of `measure`, so that the coarser samples miss none of its defects.


def find_defects(probabilities: tuple[Volume, Volume], distance_map: Volume, is_acquired: Array) -> list[Finding]:
    """Apply the defect rule of `measure` to samples of a predicted bone's surface, without meshing it.

    Args:
        probabilities: The maps of a bone, and of the bone with its cartilage.
        distance_map: The fitted model's signed distances to both, as two channels, on a grid of about 1.5 mm.
        is_acquired: Which voxels of that grid were acquired.

    Returns:
        For each full-thickness defect, a point near its center and the volume of cartilage that is missing.
    """
    bone_distance, outer_distance = np.moveaxis(distance_map.values, -1, 0)
    reference_thickness = bone_distance - outer_distance
    footprint = (np.abs(bone_distance) < _MAX_FIT_DISTANCE_MM) & (reference_thickness > _MIN_FOOTPRINT_THICKNESS_MM)
    if not footprint.any():
        return []
    region = distance_map.grid.get_bounding_box(footprint, RIM_WIDTH_MM)
    grid, spacing_mm = distance_map.grid[region], float(distance_map.grid.spacing.max())
    bone, outer = (volume[volume.grid.get_region(grid.low, grid.high)] for volume in probabilities)
    fraction = resample_linear(bone, grid)
    is_surface = _find_surface_voxels(fraction.values > 0.5)
    points = grid.get_mask_points(is_surface)
    normals = compute_outward_normals(fraction, points)
    points += spacing_mm * (fraction.values[is_surface, None] - 0.5) * normals
    areas = spacing_mm**2 / np.abs(normals).max(axis=1).clip(0.5)
    cartilage = bone.with_values(compute_cartilage_mask(bone.values, outer.values))
    samples = SurfaceSamples(
        points,
        spacing_mm,
        areas=areas * (footprint & is_acquired)[region][is_surface],
        thickness=compute_thickness(points, normals, cartilage),
        reference_thickness=(reference_thickness * footprint)[region][is_surface],
    )
    return [
        Finding(points[patch.center_index], patch.area_mm2 * patch.depth_mm)
        for patch in detect_defects(samples, _MIN_AREA_MM2)
        if patch.is_full_thickness
    ]


def _find_surface_voxels(mask: Array) -> Array:
    """Return the voxels of `mask` that have a face neighbor outside it. The grid's border is not a surface."""
    is_interior = erode_along_axis(mask, 0) & erode_along_axis(mask, 1) & erode_along_axis(mask, 2)
    return np.asarray(mask & ~is_interior)
