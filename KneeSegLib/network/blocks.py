"""The networks' input layout: each block of 2 x 2 x 2 voxels is one voxel with eight channels."""

import numpy as np

from KneeSegLib.geometry.grid import Array

BLOCK_SIZE = 8


def pack_blocks(values: Array) -> Array:
    """Rearrange (..., 2d, 2h, 2w) as (..., 8, d, h, w)."""
    return np.stack([values[..., a::2, b::2, c::2] for a, b, c in np.ndindex(2, 2, 2)], axis=-4)


def unpack_blocks(packed: Array, out: Array) -> None:
    """Write (..., 8, d, h, w) into `out` (..., 2d, 2h, 2w)."""
    for corner, (a, b, c) in enumerate(np.ndindex(2, 2, 2)):
        out[..., a::2, b::2, c::2] = packed[..., corner, :, :, :]


def build_network_input(image: Array, prior: Array | None = None) -> Array:
    """Pack an image whose bright tissue is near 1, followed by the channels of `prior` at half its resolution.

    The square root spreads out the dark intensities, where bone often lies.
    """
    packed = pack_blocks(np.asarray(image, np.float32))
    np.sqrt(np.clip(packed, 0, 3, out=packed), out=packed)
    packed *= 2
    packed -= 1
    return packed if prior is None else np.concatenate([packed, prior])
