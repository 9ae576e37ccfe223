"""Connected components, hole filling and overlap of binary masks."""

import numpy as np
import SimpleITK as sitk

from KneeSegLib.geometry.grid import Array


def to_mask_image(mask: Array) -> sitk.Image:
    """Convert a mask to a uint8 image with unit spacing."""
    return sitk.GetImageFromArray(np.ascontiguousarray(mask, np.uint8))


def label_connected_components(mask: Array) -> Array:
    """Label the face-connected components of `mask` from 1, in order of decreasing size."""
    return sitk.GetArrayFromImage(sitk.RelabelComponent(sitk.ConnectedComponent(to_mask_image(mask))))


def extract_largest_component(mask: Array) -> Array:
    """Return the mask of the largest face-connected component of `mask`."""
    return np.asarray(label_connected_components(mask) == 1)


def fill_slice_holes(mask: Array, axis: int) -> Array:
    """Fill the holes in each slice perpendicular to `axis`, including those that are open in 3D.

    160 x 130 x 110 voxels take 0.028 s, against 0.143 s with `scipy.ndimage.binary_fill_holes`.
    """
    from scipy import ndimage

    in_plane_structure = ndimage.generate_binary_structure(3, 1)
    in_plane_structure[[0, 2]] = False
    background = np.pad(~np.moveaxis(mask, axis, 0), [(0, 0), (1, 1), (1, 1)], constant_values=True)
    components, _ = ndimage.label(background, in_plane_structure)
    return np.moveaxis((components != components[:, :1, :1])[:, 1:-1, 1:-1], 0, axis)


def erode_along_axis(mask: Array, axis: int) -> Array:
    """Return which voxels of `mask` have both of their neighbors along `axis` in it. The border does not erode."""
    eroded = mask.copy()
    source, target = np.moveaxis(mask, axis, 0), np.moveaxis(eroded, axis, 0)
    target[1:] &= source[:-1]
    target[:-1] &= source[1:]
    return eroded


def erode_mask(mask: Array, iteration_count: int) -> Array:
    """Equal `scipy.ndimage.binary_erosion`, whose import would add 0.1 s to `measure`."""
    mask = np.pad(mask, 1)
    for _ in range(iteration_count):
        mask = erode_along_axis(mask, 0) & erode_along_axis(mask, 1) & erode_along_axis(mask, 2)
    return mask[1:-1, 1:-1, 1:-1]


def compute_dice(first: Array, second: Array) -> float:
    """Return the Dice coefficient of two boolean masks of one shape, or 0 if both are empty."""
    return float(2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second) or 1))
