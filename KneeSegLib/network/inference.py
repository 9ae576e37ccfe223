"""Running a network on a volume of any size."""

import numpy as np
from onnxruntime import InferenceSession, RunOptions

from KneeSegLib.geometry.grid import Array, Region
from KneeSegLib.network.blocks import BLOCK_SIZE, unpack_blocks

_MAX_SLAB_BLOCKS = 1_400_000
_OVERSIZE_COST = 20


def split_into_slabs(roi_mask: Array, step: int) -> list[tuple[slice, Region]]:
    """Split the first axis where that leaves the fewest voxels to compute, with each slab cropped to `roi_mask`.

    Returns:
        For each slab, its own rows, and its region with the rows that it shares with its neighbors. All bounds are
        multiples of `step`.
    """
    depth, halo = len(roi_mask), max(step, 8)
    projections = (roi_mask.max(axis=axis) for axis in (2, 1))
    occupied = [projection.reshape(depth // step, step, -1, step).any(axis=(1, 3)) for projection in projections]
    best: dict[int, tuple[float, list[tuple[slice, Region]]]] = {0: (0, [])}

    def append_slab(start: int, end: int) -> tuple[float, list[tuple[slice, Region]]]:
        (cost, slabs), rows = best[start], slice(max(start - halo, 0), min(end + halo, depth))
        spans = [np.flatnonzero(cells[start // step : end // step].any(axis=0)) for cells in occupied]
        if not len(spans[0]):
            return cost, slabs
        region = (rows, *(slice(span[0] * step, (span[-1] + 1) * step) for span in spans))
        size = roi_mask[region].size
        # Memory follows the largest slab, so voxels past the limit cost more.
        return cost + size + _OVERSIZE_COST * max(size - _MAX_SLAB_BLOCKS, 0), [*slabs, (slice(start, end), region)]

    for end in range(step, depth + 1, step):
        best[end] = min((append_slab(start, end) for start in range(0, end, step)), key=lambda option: option[0])
    return best[depth][1]


def predict_probabilities(
    session: InferenceSession, packed: Array, class_count: int, level_count: int, roi_mask: Array | None = None
) -> Array:
    """Compute class probabilities.

    Args:
        session: The network.
        packed: The result of `build_network_input`, (channels, d, h, w).
        class_count: The number of the network's classes.
        level_count: The number of its resolution levels. d, h and w must be multiples of 2 ** (level_count - 1).
        roi_mask: (d, h, w). Blocks outside it may be left as background.

    Returns:
        uint8 from 0 to 255, shaped (class_count, 2d, 2h, 2w).
    """
    probabilities = np.zeros((class_count, *(2 * size for size in packed.shape[1:])), np.uint8)
    probabilities[0] = 255
    roi_mask = np.ones(packed.shape[1:], bool) if roi_mask is None else roi_mask
    options = RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")  # so that later stages can reuse it
    for own_rows, region in split_into_slabs(roi_mask, 2 ** (level_count - 1)):
        slab = np.ascontiguousarray(packed[None, :, *region])
        values, *sparse_outputs = session.run(None, {"input": slab}, options)
        rows = slice(own_rows.start - region[0].start, own_rows.stop - region[0].start)
        target = probabilities[:, *(slice(2 * span.start, 2 * span.stop) for span in (own_rows, *region[1:]))]
        if sparse_outputs:
            indices, block_classes = sparse_outputs
            _fill_blocks(values, indices, block_classes.astype(np.uint8).reshape(slab.shape[2:]), rows, target)
        else:  # the graphs of format 1 models classify every voxel
            unpack_blocks(values.reshape(class_count, BLOCK_SIZE, *slab.shape[2:])[:, :, rows], target)
    return probabilities


def _fill_blocks(values: Array, indices: Array, block_classes: Array, rows: slice, target: Array) -> None:
    """Write `rows` of a slab: one class in each certain block, and `values` in the uncertain blocks at `indices`."""
    block_classes.flat[indices] = len(values)
    first, second, third = np.unravel_index(indices, block_classes.shape)
    is_own = (first >= rows.start) & (first < rows.stop)
    first, block_classes = first - rows.start, block_classes[rows]
    for index, (class_values, class_target) in enumerate(zip(values, target, strict=True)):
        # Two voxels along the last axis are one uint16, which halves the number of writes.
        voxel_pairs, class_pairs = class_target.view(np.uint16), class_values.view(np.uint16).reshape(-1, 2, 2)
        is_certain = block_classes == index
        span = np.flatnonzero(is_certain.any(axis=(1, 2)) | (index == 0))
        start, stop = (span[0], span[-1] + 1) if len(span) else (0, 0)
        certain_pairs = is_certain[start:stop] * np.uint16(0xFFFF)
        selected = np.flatnonzero(is_own & (class_values.view(np.uint64) > 0))
        for a, b in np.ndindex(2, 2):
            corner = voxel_pairs[a::2, b::2]
            corner[start:stop] = certain_pairs
            corner[first[selected], second[selected], third[selected]] = class_pairs[selected, a, b]
