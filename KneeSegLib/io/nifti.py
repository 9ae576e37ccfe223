"""NIfTI-1, NIfTI-2 and Analyze files through nibabel."""

import json
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Extension, Nifti1Header, Nifti1PairHeader
from nibabel.nifti2 import Nifti2Header, Nifti2PairHeader
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from KneeSegLib.core.errors import InputError
from KneeSegLib.geometry.grid import Array
from KneeSegLib.io.image_metadata import (
    AMBIGUOUS_SIDE_KEY,
    DESCRIPTION_KEY,
    METADATA_KEY,
    NIFTI_FORMS_KEY,
    get_metadata_text,
    set_header_notes,
)
from KneeSegLib.io.image_paths import PAIR_SUFFIXES, find_pair_data_path, get_image_suffix
from KneeSegLib.io.limits import GridCheck, check_voxel_count
from KneeSegLib.io.nifti_geometry import RAS_TO_LPS, NiftiGeometry, get_form_fields, resolve_geometry, set_form_fields

_CHUNK_BYTES = 1 << 22
_EXTENSION_KEYS = (METADATA_KEY, AMBIGUOUS_SIDE_KEY)
"""Each is stored as a comment extension that holds "key:value"."""


def read_nifti(path: Path, check_grid: GridCheck) -> sitk.Image:
    """Read a single NIfTI file, or the .hdr file of a pair with its .img file.

    Returns:
        A 3D or 4D image in LPS. Scaled values are floats, and values that are not finite are 0, as in ITK.

    Raises:
        InputError: If the size exceeds the limit, the grid is sheared, or `check_grid` rejects it.
        EOFError, OSError, ValueError, zlib.error: If the file is truncated or corrupt.
    """
    is_pair = get_image_suffix(path) in PAIR_SUFFIXES
    with _open_for_reading(path) as file:
        header = _read_header(file, is_pair)
    shape = (*header.get_data_shape(), 1, 1)[: max(int(header["dim"][0]), 3)]
    check_voxel_count(math.prod(shape), path)
    geometry = resolve_geometry(header)
    size = (*shape[:3], *(count for count in shape[3:] if count > 1))
    check_grid(size, geometry.spacing.tolist())
    if len(size) > 4:
        raise InputError(f"{path} has {len(size)} dimensions. Save one volume of it.")
    with _open_for_reading(find_pair_data_path(path) if is_pair else path) as file:
        file.seek(max(header.get_data_offset(), 0 if is_pair else header.single_vox_offset))
        values = _read_values(file, header, size)
    # NIfTI stores vector components along the fifth axis, and colors as records.
    has_components = len(size) == 4 and shape[3] == 1
    is_vector = has_components or values.ndim > len(size)
    image = sitk.GetImageFromArray(np.moveaxis(values, 0, -1) if has_components else values, isVector=is_vector)
    _set_geometry(image, geometry)
    _set_metadata(image, header)
    return image


@contextmanager
def _open_for_reading(path: Path) -> Iterator[BufferedIOBase]:
    with path.open("rb") as file:
        try:
            # ISA-L inflates 3 times as fast as zlib, and seldom takes the interpreter's lock.
            yield igzip.IGzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except isal_zlib.error as error:
            raise zlib.error(str(error)) from error


def _read_header(file: BufferedIOBase, is_pair: bool) -> Any:
    prefix = file.read(Nifti2Header.sizeof_hdr)
    file.seek(0)
    header_classes: list[Any] = [Nifti2Header, Nifti1Header]
    if is_pair:
        header_classes = [Nifti2PairHeader, Nifti1PairHeader, nibabel.AnalyzeHeader]
    try:
        header_class = next(candidate for candidate in header_classes if candidate.may_contain_header(prefix))
        # nibabel's own check would silently repair the contradictions that resolve_geometry has to see.
        header = header_class.from_fileobj(file, check=False)
        is_valid = header.get_data_dtype().itemsize > 0 and min(header.get_data_shape()) > 0
    except (StopIteration, KeyError, HeaderDataError, WrapStructError) as error:
        raise ValueError("Invalid NIfTI header.") from error
    if not is_valid or not np.isfinite(header["vox_offset"]):
        raise ValueError("Invalid data type, size or offset in the NIfTI header.")
    return header


def _read_values(file: BufferedIOBase, header: Any, size: tuple[int, ...]) -> Array:
    """Return the scaled voxels in (k, j, i) order. The buffer grows with the data, whatever the header claims."""
    dtype, buffer = header.get_data_dtype(), bytearray()
    expected_bytes = math.prod(size) * dtype.itemsize
    # gzip verifies the checksum only at the end of the file.
    while chunk := file.read(_CHUNK_BYTES):
        buffer += chunk[: expected_bytes - len(buffer)]
    if len(buffer) < expected_bytes:
        raise EOFError(f"it has {len(buffer):,} of {expected_bytes:,} bytes of voxel data")
    if dtype.names:
        return np.frombuffer(buffer, np.uint8).reshape(*size[::-1], -1)
    values: Array = np.frombuffer(buffer, dtype).reshape(size[::-1]).astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "f":
        values[~np.isfinite(values)] = 0
    if isinstance(header, Nifti1Header):
        slope, intercept = np.nan_to_num([header["scl_slope"], header["scl_inter"]], posinf=0, neginf=0).tolist()
        if slope != 0 and (slope, intercept) != (1, 0):
            values = values.astype(np.result_type(values, np.float32), copy=False) * slope + intercept
    return values


def _set_geometry(image: sitk.Image, geometry: NiftiGeometry) -> None:
    direction = np.eye(image.GetDimension())
    direction[:3, :3] = geometry.direction
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing([*geometry.spacing.tolist(), 1.0][: len(direction)])
    image.SetOrigin([*geometry.origin.tolist(), 0.0][: len(direction)])
    set_header_notes(image, geometry.notes, geometry.has_ambiguous_side)


def _set_metadata(image: sitk.Image, header: Any) -> None:
    if description := header["descrip"].item().partition(b"\0")[0]:
        image.SetMetaData(DESCRIPTION_KEY, description.decode(errors="replace"))
    if isinstance(header, Nifti1Header):
        image.SetMetaData(NIFTI_FORMS_KEY, json.dumps(get_form_fields(header)))
        for extension in header.extensions:
            key, _, text = extension.content.decode(errors="replace").partition(":")
            if key in _EXTENSION_KEYS:
                image.SetMetaData(key, text)


def write_nifti(image: sitk.Image, path: Path) -> None:
    """Write a 3D or 4D image as NIfTI-1, with its source's sform and qform if they still describe its grid.

    Raises:
        OSError: If the file could not be written completely.
    """
    values, has_components = sitk.GetArrayViewFromImage(image), image.GetNumberOfComponentsPerPixel() > 1
    if has_components:
        values = np.moveaxis(values, -1, 0).reshape(values.shape[-1], -1, *image.GetSize()[2::-1])
    header = _create_header(image, values.T)
    header.set_intent("vector" if has_components else "none")
    header["descrip"] = get_metadata_text(image, DESCRIPTION_KEY).encode()
    for key in _EXTENSION_KEYS:
        if text := get_metadata_text(image, key):
            header.extensions.append(Nifti1Extension("comment", f"{key}:{text}".encode()))
    with path.open("wb") as file:
        is_compressed = get_image_suffix(path) != ".nii"
        # gzip gets no file name, which can identify the patient.
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if is_compressed else nullcontext(file) as stream:
            # Nifti1Image would repair the source's forms, so that the labels no longer overlay it in every viewer.
            header.write_to(stream)
            stream.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)


def _create_header(image: sitk.Image, values: Array) -> Nifti1Header:
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))[:3, :3]
    geometry = NiftiGeometry(np.array(image.GetSpacing()[:3]), direction, np.array(image.GetOrigin()[:3]))
    header = Nifti1Header()
    header.set_data_dtype(values.dtype)
    header.set_data_shape(values.shape)
    with suppress(ValueError, KeyError, TypeError):  # The image has no stored forms, or invalid ones.
        source_header = header.copy()
        set_form_fields(source_header, json.loads(get_metadata_text(image, NIFTI_FORMS_KEY)))
        if resolve_geometry(source_header).is_close_to(geometry, 1e-4):
            return source_header
    affine = nibabel.affines.from_matvec(RAS_TO_LPS @ geometry.matrix, RAS_TO_LPS @ geometry.origin)
    header.set_sform(affine, "scanner")
    header.set_qform(affine, "scanner")
    header.set_xyzt_units("mm")
    return header
