"""The stored form of a sub-voxel segmentation: a compressed .npz file of numeric arrays."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import BONE_PAIRS, STRUCTURES
from KneeSegLib.core.types import PathLike
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.geometry.subvoxel import SubvoxelSegmentation
from KneeSegLib.io.atomic_write import write_atomically
from KneeSegLib.io.limits import check_label_extent
from KneeSegLib.io.model_archive import pack_arrays, unpack_arrays

_FORMAT = 1


def pack_subvoxel(subvoxel: SubvoxelSegmentation) -> bytes:
    """Serialize `subvoxel` without pickles."""
    orientation, bounds = subvoxel.orientation, subvoxel.bounds
    arrays = {
        "format": np.array(_FORMAT),
        "labels": subvoxel.label_values,
        "image_axes": np.array([orientation.size, orientation.order, orientation.signs]),
        "image_geometry": np.array([orientation.spacing, orientation.origin]),
        "image_direction": np.array(orientation.direction),
        "bounds": np.array([bounds.shape, bounds.spacing, bounds.origin]),
    }
    for key, volume in subvoxel.maps.items():
        arrays |= _encode_volume(f"{key}_map", volume)
    for key, (pose, field) in subvoxel.deformations.items():
        arrays[f"{key}_pose"] = np.column_stack([pose.matrix, pose.translation])
        arrays |= _encode_volume(f"{key}_field", field)
    return pack_arrays(arrays, compression_level=1)


def unpack_subvoxel(content: bytes) -> SubvoxelSegmentation:
    """Deserialize the output of `pack_subvoxel`.

    Raises:
        InputError: If `content` is corrupt, too large, or of a newer format.
    """
    try:
        arrays = unpack_arrays(content)
        if arrays["format"] > _FORMAT:
            raise ValueError(f"it has format {arrays['format']}, and this KneeSeg reads up to {_FORMAT}")
        return _decode_subvoxel(arrays)
    except (EOFError, LookupError, OSError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"`subvoxel` is not a readable sub-voxel segmentation: {error}") from error


def write_subvoxel(subvoxel: SubvoxelSegmentation, path: PathLike) -> None:
    """Write `subvoxel` to the .npz file `path`. Raise InputError if it cannot be written."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(pack_subvoxel(subvoxel))


def read_subvoxel(path: PathLike) -> SubvoxelSegmentation:
    """Read the output of `write_subvoxel`. Raise InputError if `path` is missing or invalid."""
    try:
        return unpack_subvoxel(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"`subvoxel` file {path} cannot be read: {error.strerror}.") from error


def _decode_subvoxel(arrays: Mapping[str, Array]) -> SubvoxelSegmentation:
    size, order, signs = map(tuple, arrays["image_axes"].tolist())
    spacing, origin = map(tuple, arrays["image_geometry"].tolist())
    orientation = ImageOrientation(size, spacing, origin, tuple(arrays["image_direction"].tolist()), order, signs)
    check_label_extent(size, spacing)
    if (labels := arrays["labels"]).shape != orientation.grid.shape or labels.dtype != np.uint8:
        raise ValueError(f"expected uint8 labels of shape {orientation.grid.shape}, got {labels.dtype} {labels.shape}")
    maps = {s.key: _decode_volume(f"{s.key}_map", arrays, 3) for s in STRUCTURES if f"{s.key}_map" in arrays}
    deformations = {
        pair.key: (Affine(pose[:, :3], pose[:, 3]), _decode_volume(f"{pair.key}_field", arrays, 4))
        for pair in BONE_PAIRS
        if (pose := arrays.get(f"{pair.key}_pose")) is not None
    }
    shape, bounds_spacing, bounds_origin = arrays["bounds"]
    bounds = Grid(tuple(map(int, shape)), bounds_spacing, bounds_origin)
    return SubvoxelSegmentation(orientation, labels, bounds, maps, deformations)


def _encode_volume(name: str, volume: Volume) -> dict[str, Array]:
    return {name: volume.values, f"{name}_grid": np.array([volume.grid.spacing, volume.grid.origin])}


def _decode_volume(name: str, arrays: Mapping[str, Array], dimension_count: int) -> Volume:
    values, (spacing, origin) = arrays[name], arrays[f"{name}_grid"]
    if values.ndim != dimension_count or not values.size or not (spacing > 0).all():
        raise ValueError(f"{name} has shape {values.shape} and spacing {spacing}")
    return Volume(values, Grid(values.shape[:3], spacing, origin))
