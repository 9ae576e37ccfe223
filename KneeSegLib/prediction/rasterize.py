"""From sub-voxel maps to labels on any grid."""

from collections.abc import Callable, Mapping

import numpy as np

from KneeSegLib.core.structures import BONE_PAIR_BY_KEY, STRUCTURE_BY_KEY
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.resampling import resample_linear
from KneeSegLib.prediction.fractions import Fractions

_SLAB_VOXELS = 2_000_000  # so that memory does not follow the size of the grid


def rasterize_labels(
    grid: Grid,
    fractions: Fractions,
    get_fov_mask: Callable[[Grid], Array] | None = None,
    unpaired: Mapping[str, Volume] | None = None,
) -> Array:
    """Label each voxel of `grid` with the structure whose map is highest at its center, if that exceeds 0.5.

    Args:
        grid: A grid in the anatomical frame.
        fractions: The maps of the bone-cartilage pairs.
        get_fov_mask: Returns which voxels of a grid were acquired. The others get no label.
        unpaired: By key, the maps of the other structures.
    """
    labels, row_count = np.empty(grid.shape, np.uint8), max(_SLAB_VOXELS // (grid.shape[1] * grid.shape[2]), 1)

    def fill_slab(start: int) -> None:
        slab = np.s_[start : min(start + row_count, grid.shape[0]), 0 : grid.shape[1], 0 : grid.shape[2]]
        labels[slab] = _rasterize_slab(grid[slab], fractions, unpaired or {})
        if get_fov_mask:
            labels[slab] *= get_fov_mask(grid[slab])

    map_in_threads(fill_slab, range(0, grid.shape[0], row_count))
    return labels


def _rasterize_slab(grid: Grid, fractions: Fractions, unpaired: Mapping[str, Volume]) -> Array:
    labels, highest = np.zeros(grid.shape, np.uint8), np.full(grid.shape, 0.5, np.float32)
    entries = [(BONE_PAIR_BY_KEY[key].cartilage, volume, bone) for key, (bone, volume) in fractions.items()]
    for structure, volume, bone in [
        *entries,
        *((STRUCTURE_BY_KEY[key], volume, None) for key, volume in unpaired.items()),
    ]:
        region = grid.get_region(volume.grid.low, volume.grid.high)
        if min(grid[region].shape) == 0:
            continue
        values = resample_linear(volume, grid[region], average=False).values
        is_highest = values > highest[region]
        np.copyto(labels[region], structure.label, where=is_highest)
        if bone and structure.parent:
            is_highest &= resample_linear(bone, grid[region], average=False).values > 0.5
            np.copyto(labels[region], STRUCTURE_BY_KEY[structure.parent].label, where=is_highest)
        np.maximum(highest[region], values, out=highest[region])
    return labels
