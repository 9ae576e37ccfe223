"""Separable linear filters, as one banded matrix product per axis.

The volume is processed in slabs, so that no intermediate array has its full size, and the zeros outside each matrix's
band are skipped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.geometry.grid import Array

_BLOCK_LENGTH = 32
_SLAB_THICKNESS = 8
_MIN_SLAB_VALUE_COUNT = 500_000  # Smaller volumes fit in the processor's cache, and are processed whole.
_MAX_INTERLEAVED_CHANNEL_COUNT = 4


class _Block(NamedTuple):
    """Consecutive rows of a matrix, without their leading and trailing columns of zeros."""

    rows: slice
    columns: slice
    weights: Array


def apply_matrices(values: Array, matrices: Sequence[Array | None]) -> Array:
    """Multiply each of the first three axes of `values` by its matrix (new length, old length), in float32.

    An axis whose matrix is None is unchanged. The axes that shrink the most are processed first.
    """
    full_matrices = [np.eye(values.shape[axis]) if m is None else m for axis, m in enumerate(matrices)]
    result = np.zeros((*map(len, full_matrices), *values.shape[3:]), np.float32)
    if not result.size or not values.size:
        return result
    axes = sorted(range(3), key=lambda axis: (result.shape[axis] / values.shape[axis], axis))
    channel_count = values[0, 0, 0].size
    # BLAS is slow on the few values of one voxel, so its channels become part of the last axis.
    is_interleaved = channel_count <= _MAX_INTERLEAVED_CHANNEL_COUNT
    if is_interleaved and channel_count > 1:
        full_matrices[2] = np.kron(full_matrices[2], np.eye(channel_count))
    is_large = max(values.size, result.size) >= _MIN_SLAB_VALUE_COUNT
    lengths = (_SLAB_THICKNESS, _BLOCK_LENGTH, _BLOCK_LENGTH) if is_large else map(len, full_matrices)
    slabs, *in_plane_blocks = map(_split_matrix, full_matrices, lengths)

    def filter_slab(slab: _Block) -> None:
        product = np.ascontiguousarray(values[slab.columns], np.float32)
        product = product.reshape(*product.shape[:2], -1, 1 if is_interleaved else channel_count)
        blocks = [[_Block(slice(0, len(slab.weights)), slice(None), slab.weights)], *in_plane_blocks]
        for axis in axes:
            product = _multiply_axis(product, blocks[axis], axis, result[slab.rows] if axis == axes[-1] else None)

    map_in_threads(filter_slab, slabs)
    return result


def _split_matrix(matrix: Array, row_count: int) -> list[_Block]:
    blocks = []
    for start in range(0, len(matrix), row_count):
        weights = matrix[start : start + row_count]
        indices = np.flatnonzero(weights.any(axis=0))
        columns = slice(indices[0], indices[-1] + 1) if len(indices) else slice(0, 1)
        blocks.append(_Block(slice(start, start + len(weights)), columns, weights[:, columns].astype(np.float32)))
    return blocks


def _multiply_axis(values: Array, blocks: list[_Block], axis: int, output: Array | None) -> Array:
    """Multiply one axis of the contiguous 4D `values` by a matrix's blocks, into a new array or into `output`."""
    shape = (*values.shape[:axis], blocks[-1].rows.stop, *values.shape[axis + 1 :])
    product = np.empty(shape, np.float32) if output is None else output.reshape(shape)
    batch_count = int(np.prod(shape[:axis]))
    source, target = values.reshape(batch_count, values.shape[axis], -1), product.reshape(batch_count, shape[axis], -1)
    for rows, columns, weights in blocks:
        if source.shape[2] > 1:
            np.matmul(weights, source[:, columns], out=target[:, rows])
        else:
            np.matmul(source[:, columns, 0], weights.T, out=target[:, rows, 0])
    return product
