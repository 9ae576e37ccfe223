"""Reading and writing label maps in the registry's numbering."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.core.structures import PAIRED_STRUCTURES, STRUCTURE_BY_LABEL, STRUCTURES, Structure, select_structures
from KneeSegLib.core.types import PathLike
from KneeSegLib.geometry.grid import Array
from KneeSegLib.geometry.label_counts import count_labels
from KneeSegLib.io.image_metadata import DESCRIPTION_KEY, METADATA_KEY, copy_header_fields
from KneeSegLib.io.image_paths import get_image_suffix
from KneeSegLib.io.images import read_image, write_image
from KneeSegLib.io.label_provenance import (
    DRAFT_NOTE,
    count_structure_voxels,
    detect_edits,
    read_stored_metadata,
    stamp_metadata,
)
from KneeSegLib.io.limits import check_label_extent
from KneeSegLib.io.seg_nrrd import build_segment_header, get_segment_count, iterate_segments
from KneeSegLib.io.segment_names import match_structure_name
from KneeSegLib.io.segments import LabelMap, combine_segments, create_label_image

LabelSource: TypeAlias = PathLike | sitk.Image | LabelMap

_MAX_INPUT_VALUE = 65535
_ROUNDING_TOLERANCE = 0.05  # NIfTI scaling stores integers as multiples of a float32 slope
_DEFAULT_MAPPING = {
    value: structure.label for structure in STRUCTURES for value in (structure.label, structure.lesion_label) if value
}


def parse_label_map(text: str) -> dict[int, int]:
    """Parse "1=femur,4=tibial_cartilage,5=4" into a mapping from a file's values to the registry's labels.

    Raises:
        InputError: If an item is not an integer and a structure's name or label, joined by "=".
    """
    mapping = {}
    for item in text.split(","):
        value, _, target = (part.strip() for part in item.partition("="))
        structure = STRUCTURE_BY_LABEL.get(int(target)) if target.isdecimal() else match_structure_name(target)
        if not value.isdecimal() or not (structure or target.lower() in ("0", "background")):
            keys = ", ".join(structure.key for structure in STRUCTURES)
            raise InputError(f"`label_map` takes pairs such as 1=femur,2=tibia, got {item!r}. The names are: {keys}.")
        mapping[int(value)] = structure.label if structure else 0
    return mapping


def read_label_map(source: LabelSource, mapping: Mapping[int, int] | None = None) -> LabelMap:
    """Read labels and their provenance from an image, a .seg.nrrd file or a DICOM segmentation.

    Segments are matched by code, then by name. Plain values must be labels of the registry, or marrow lesions, which
    become their bones.

    Args:
        source: A path or an image. A LabelMap is returned as it is, unless there is a `mapping`.
        mapping: The registry's label for each of the source's values. Values that it lacks become background.

    Raises:
        InputError: If `source` is not a 3D label map, has unknown values, or has no recognized segment.
    """
    if isinstance(source, LabelMap):
        return read_label_map(source.image, mapping) if mapping else source
    name = "The label map" if isinstance(source, sitk.Image) else str(source)
    image = source if isinstance(source, sitk.Image) else _read_label_file(Path(source))
    metadata, has_segments = read_stored_metadata(image), get_segment_count(image) > 0
    volume = image[:, :, :, 0] if image.GetDimension() == 4 and image.GetSize()[3] == 1 else image
    if volume.GetDimension() != 3 or (volume.GetNumberOfComponentsPerPixel() > 1 and not has_segments):
        raise InputError(
            f"{name} must be one 3D volume of labels, got size {image.GetSize()} "
            f"with {image.GetNumberOfComponentsPerPixel()} components."
        )
    check_label_extent(volume.GetSize(), volume.GetSpacing())
    if has_segments and not mapping and volume is image:
        label_map = combine_segments(iterate_segments(image), image, metadata)
    else:
        values = _map_values(_convert_to_integers(sitk.GetArrayViewFromImage(volume), name), mapping, name)
        label_map = LabelMap(create_label_image(values, volume), metadata)
    if not mapping:
        label_map = replace(label_map, metadata=detect_edits(label_map.image, label_map.metadata))
    copy_header_fields(image, label_map.image)
    label_map.image.SetMetaData(METADATA_KEY, label_map.metadata.to_json())
    return label_map


def read_labels(labels: LabelSource, mapping: Mapping[int, int] | None = None) -> sitk.Image:
    """Return the image of `read_label_map`, and log a warning that names any unrecognized segments."""
    label_map = read_label_map(labels, mapping)
    label_map.log_unrecognized()
    return label_map.image


def _read_label_file(path: Path) -> sitk.Image:
    if not get_image_suffix(path):  # pydicom is slow to import
        from KneeSegLib.io.dicom.files import is_dicom_file
        from KneeSegLib.io.dicom.seg_reader import read_dicom_seg

        if is_dicom_file(path):
            return read_dicom_seg(path)
    return read_image(path)


def _convert_to_integers(values: Array, name: str) -> Array:
    if values.ndim == 4:
        raise InputError(f"{name} has overlapping segments, which are matched by name. Leave out `label_map`.")
    if values.dtype in (np.uint8, np.uint16):
        return values
    if values.dtype.kind != "c" and values.min() > -_ROUNDING_TOLERANCE and values.max() <= _MAX_INPUT_VALUE:
        integers = np.rint(values) if values.dtype.kind == "f" else values
        if integers is values or np.abs(integers - values).max() <= _ROUNDING_TOLERANCE:
            return integers.astype(np.uint16)
    raise InputError(
        f"{name} is not a label map: it must contain integers from 0 to {_MAX_INPUT_VALUE}, "
        f"got {values.dtype} values from {values.min():.6g} to {values.max():.6g}."
    )


def _map_values(values: Array, mapping: Mapping[int, int] | None, name: str) -> Array:
    if invalid_labels := set((mapping or {}).values()) - {0, *STRUCTURE_BY_LABEL}:
        raise InputError(f"`label_map` must map to 0 or to one of {list(STRUCTURE_BY_LABEL)}, got {invalid_labels}.")
    present_values = (np.flatnonzero(count_labels(values)[1:]) + 1).tolist()
    if not mapping and (unknown_values := [value for value in present_values if value not in _DEFAULT_MAPPING]):
        listed_values = ", ".join(map(str, unknown_values[:8]))
        raise InputError(
            f"{name} has values that are not KneeSeg's labels ({listed_values}). Map them with `label_map`."
        )
    mapping = mapping or _DEFAULT_MAPPING
    if all(mapping.get(value, 0) == value for value in (0, *present_values)):
        return values
    return np.array([mapping.get(value, 0) for value in range(max(present_values, default=0) + 1)], np.uint8)[values]


def get_output_structures(labels: sitk.Image, metadata: SegmentationMetadata) -> tuple[Structure, ...]:
    """Return the structures that get a segment: those in `labels` and those that were searched for."""
    searched_keys = metadata.structures or [structure.key for structure in PAIRED_STRUCTURES]
    return select_structures([*searched_keys, *count_structure_voxels(labels)])


def write_labels(labels: sitk.Image, path: PathLike, metadata: SegmentationMetadata | None = None) -> None:
    """Write labels with their provenance, in the image format that the extension of `path` selects.

    Args:
        labels: A uint8 image in the registry's numbering.
        path: The output file. A .seg.nrrd file also gets segment names, colors and codes.
        metadata: The provenance; by default, what the header of `labels` holds.

    Raises:
        InputError: If the extension is not supported or the file cannot be written.
    """
    image = sitk.Cast(labels, sitk.sitkUInt8)
    metadata = stamp_metadata(image, detect_edits(image, metadata or read_stored_metadata(labels)))
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    copy_header_fields(labels, image)
    header = {METADATA_KEY: metadata.to_json()}
    if metadata.draft:
        header[DESCRIPTION_KEY] = DRAFT_NOTE
    if get_image_suffix(path) == ".seg.nrrd":
        header |= build_segment_header(get_output_structures(image, metadata), image.GetSize(), metadata)
    for key, value in header.items():
        image.SetMetaData(key, value)
    write_image(image, path)
