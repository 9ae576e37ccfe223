"""The data that Slicer and a task exchange: JSON, with each image, array and byte string in a file of its own."""

import io
import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.errors import InputError
from KneeSegLib.io.model_archive import pack_arrays

IMPORT_ROOT = Path(__file__).parents[2]
"""The directory from which a worker imports KneeSegLib."""
SERVER_MODULE = "KneeSegLib.frontend.server"
REQUEST_NAME, PREVIEW_NAME, RESPONSE_NAME = "request", "preview", "response"
_FILE_KEY = "$file"


def get_payload_path(directory: Path, name: str) -> Path:
    """Return the JSON file of a payload. It exists only once the whole payload has been written."""
    return directory / f"{name}.json"


def write_payload(payload: Mapping[str, Any], directory: Path, name: str) -> None:
    """Write JSON values, images, arrays and byte strings, uncompressed so that Slicer's GUI thread is not held up.

    Raises:
        InputError: If a file cannot be written.
    """
    numbers = count()

    def write_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        path, description = directory / f"{name}-{next(numbers)}.npy", {}
        if isinstance(value, sitk.Image):
            header = {key: value.GetMetaData(key) for key in value.GetMetaDataKeys()}
            description = {"geometry": _get_geometry(value), "header": header}
            np.save(path, sitk.GetArrayViewFromImage(value))
        elif isinstance(value, bytes):
            path = path.with_suffix(".bin")
            path.write_bytes(value)
        else:
            np.save(path, value, allow_pickle=False)
        return {_FILE_KEY: path.name, **description}

    try:
        staging_path = directory / f"{name}.partial"
        staging_path.write_text(json.dumps(payload, default=write_value), encoding="ascii")
        staging_path.replace(get_payload_path(directory, name))
    except OSError as error:
        raise InputError(f"Cannot write in the temporary directory {directory}: {error}.") from error


def read_payload(directory: Path, name: str) -> dict[str, Any]:
    """Read the output of `write_payload`. Tuples have become lists."""

    def read_value(stored: dict[str, Any]) -> Any:
        if _FILE_KEY not in stored:
            return stored
        path = directory / stored[_FILE_KEY]
        if path.suffix == ".bin":
            return path.read_bytes()
        if "geometry" not in stored:
            return np.load(path)
        image = _create_image(np.load(path, mmap_mode="r"), stored["geometry"])
        for key, text in stored["header"].items():
            image.SetMetaData(key, text)
        return image

    return dict(json.loads(get_payload_path(directory, name).read_bytes(), object_hook=read_value))


def pack_image(image: sitk.Image) -> bytes:
    """Compress the voxels and geometry of a 3D image. Saved scenes store this form."""
    arrays = {"values": sitk.GetArrayViewFromImage(image), "geometry": np.array(_get_geometry(image))}
    return pack_arrays(arrays, compression_level=1)


def unpack_image(content: bytes) -> sitk.Image:
    """Invert `pack_image`."""
    with np.load(io.BytesIO(content)) as archive:
        return _create_image(archive["values"], archive["geometry"].tolist())


def _get_geometry(image: sitk.Image) -> list[float]:
    return [*image.GetSpacing(), *image.GetOrigin(), *image.GetDirection()]


def _create_image(values: Any, geometry: list[float]) -> sitk.Image:
    image = sitk.GetImageFromArray(values, isVector=values.ndim == 4)
    image.SetSpacing(geometry[:3])
    image.SetOrigin(geometry[3:6])
    image.SetDirection(geometry[6:])
    return image
