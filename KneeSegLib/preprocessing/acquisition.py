"""Describing what was acquired, from a scan or, failing that, from its labels."""

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.acquisition import MAX_MASK_SIZE, Acquisition, SliceGap
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.geometry.resampling import resample_nearest
from KneeSegLib.preprocessing.normalization import Scan, preprocess_image
from KneeSegLib.preprocessing.padding import find_nonempty_slices, find_runs, find_slice_gaps
from KneeSegLib.preprocessing.upsampling import estimate_acquired_spacing, estimate_label_spacing

_MIN_CUT_AREA_MM2 = 60.0
_MIN_CUT_AREA_RATIO = 0.7
_CUT_TEST_DEPTH_MM = 1.4


def describe_scan_acquisition(image: sitk.Image, scan: Scan | None = None) -> Acquisition:
    """Find a scan's padding, blank slices and acquired spacing.

    Args:
        image: A scalar 3D image.
        scan: Its preprocessed form, if that exists already.

    Raises:
        InputError: If nearly all voxels have the same value.
    """
    scan = scan or preprocess_image(image)
    orientation, bounds = scan.orientation, scan.volume.grid
    # The raw values are needed, because clipping and binning would hide the interpolation.
    values = orientation.reorient_array(sitk.GetArrayViewFromImage(image))
    spacing = estimate_acquired_spacing(
        values[orientation.grid.get_region(bounds.low, bounds.high)], orientation.grid.spacing
    )
    mask, mask_grid = scan.acquired.values, scan.acquired.grid
    mask_bounds = mask_grid[mask_grid.get_bounding_box(mask, 0)]
    low, high = np.maximum(bounds.low, mask_bounds.low), np.minimum(bounds.high, mask_bounds.high)
    gaps = find_slice_gaps(scan.acquired)
    for axis in {gap.axis for gap in gaps}:
        # The gaps are stored exactly, so the coarse mask repeats the preceding slice there.
        has_data = find_nonempty_slices(mask, axis)
        mask = mask.take(np.maximum.accumulate(np.arange(len(has_data)) * has_data), axis)
    coarse_mask = resample_nearest(
        Volume(mask, mask_grid), Grid.from_bounds(low, high, (high - low) / MAX_MASK_SIZE)
    ).values
    return _create_acquisition(orientation, low, high, spacing, coarse_mask, gaps)


def describe_label_acquisition(labels: sitk.Image) -> Acquisition:
    """Infer the acquisition behind a label map that has no stored one.

    Labels that end in a flat face were cut there, empty slices through a structure were blank, and repeated slices
    were upsampled.
    """
    orientation = ImageOrientation.from_image(labels)
    grid, values = orientation.grid, orientation.reorient_array(sitk.GetArrayViewFromImage(labels))
    low, high, spacing, gaps = grid.low, grid.high, grid.spacing, []
    if values.any():
        region = grid.get_bounding_box(values, 0)
        values, bounds = values[region], grid[region]
        is_labeled = (values != 0).view(np.uint8)
        row_counts = is_labeled.sum(axis=0, dtype=np.uint32)
        voxel_counts = is_labeled.sum(axis=(1, 2), dtype=np.uint32), row_counts.sum(axis=1), row_counts.sum(axis=0)
        spacing = estimate_label_spacing(values, spacing)
        for axis in range(3):
            stack = np.moveaxis(values, axis, 0)
            areas = voxel_counts[axis] * grid.voxel_volume / grid.spacing[axis]
            depth = int(np.ceil(max(_CUT_TEST_DEPTH_MM, spacing[axis]) / grid.spacing[axis]))
            if _is_flat_end(areas, depth):
                low[axis] = bounds.low[axis]
            if _is_flat_end(areas[::-1], depth):
                high[axis] = bounds.high[axis]
            for start, end in find_runs(areas == 0):
                is_continued = (stack[start - 1] == stack[end]) & (stack[end] > 0)
                if is_continued.any() and _is_flat_end(areas[end:], depth):
                    start_mm, end_mm = bounds.low[axis] + grid.spacing[axis] * np.array([start, end])
                    gaps.append(SliceGap(axis, start_mm, end_mm))
    return _create_acquisition(orientation, low, high, spacing, np.ones((1, 1, 1), bool), gaps)


def _is_flat_end(areas: Array, depth: int) -> bool:
    """Tell a cut from a rounded end, whose cross-section grows in proportion to the depth."""
    return bool(areas[0] > max(_MIN_CUT_AREA_MM2, _MIN_CUT_AREA_RATIO * areas[min(depth, len(areas) - 1)]))


def _create_acquisition(
    orientation: ImageOrientation, low: Array, high: Array, spacing: Array, mask: Array, gaps: list[SliceGap]
) -> Acquisition:
    """Convert a box and its gaps from the anatomical frame to LPS."""
    to_lps = orientation.to_lps
    box_gaps = tuple(
        SliceGap(gap.axis, float(gap.start - low[gap.axis]), float(gap.end - low[gap.axis])) for gap in gaps
    )
    return Acquisition(to_lps.matrix @ low + to_lps.translation, to_lps.matrix.T, high - low, spacing, mask, box_gaps)
