"""Storing metadata in a label image's header, reading it back, and detecting later edits."""

import math
import zlib
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.metadata import SegmentationMetadata, SignOff
from KneeSegLib.core.structures import STRUCTURES
from KneeSegLib.geometry.label_counts import count_labels
from KneeSegLib.geometry.orientation import reorient_to_anatomical
from KneeSegLib.io.image_metadata import DESCRIPTION_KEY, METADATA_KEY, get_metadata_text
from KneeSegLib.io.seg_nrrd import get_tagged_metadata

DRAFT_NOTE = "DRAFT: failed the checks"


def count_structure_voxels(labels: sitk.Image) -> dict[str, int]:
    """Return the voxel count of each structure that `labels` contains, by key."""
    counts = count_labels(sitk.GetArrayViewFromImage(labels))
    return {structure.key: int(counts[structure.label]) for structure in STRUCTURES if counts[structure.label]}


def stamp_metadata(labels: sitk.Image, metadata: SegmentationMetadata) -> SegmentationMetadata:
    """Return `metadata` with the voxel counts of `labels`, from which `detect_edits` can tell a later edit."""
    return replace(
        metadata,
        withheld_thickness=metadata.get_withheld_thickness(),
        voxel_counts=count_structure_voxels(labels),
        voxel_volume=math.prod(labels.GetSpacing()),
    )


def attach_metadata(labels: sitk.Image, metadata: SegmentationMetadata) -> sitk.Image:
    """Store `metadata` in the header of `labels`, in place, and return `labels`."""
    labels.SetMetaData(METADATA_KEY, stamp_metadata(labels, metadata).to_json())
    return labels


def read_stored_metadata(image: sitk.Image) -> SegmentationMetadata:
    """Return the metadata in the header of `image`, or the defaults if it has none.

    Raises:
        InputError: If the stored metadata is invalid.
    """
    if text := get_metadata_text(image, METADATA_KEY) or get_tagged_metadata(image):
        return SegmentationMetadata.from_json(text)
    is_draft = DRAFT_NOTE in get_metadata_text(image, DESCRIPTION_KEY)
    return SegmentationMetadata(verdict="failed" if is_draft else "")


def compute_label_checksum(labels: sitk.Image) -> str:
    """Return a checksum of the labeled voxels that reorienting, cropping and padding leave unchanged."""
    volume, _ = reorient_to_anatomical(labels)
    if volume.values.any():
        volume = volume[volume.grid.get_bounding_box(volume.values, 0)]
    return f"{zlib.crc32(np.ascontiguousarray(volume.values, np.uint8).data):08x}"


def sign_labels(labels: sitk.Image, metadata: SegmentationMetadata, sign_off: SignOff) -> SegmentationMetadata:
    """Return `metadata` with a sign-off that is valid for exactly the voxels of `labels`.

    Raises:
        InputError: If the labels are a draft that has not been corrected.
    """
    metadata = detect_edits(labels, metadata)
    if metadata.draft:
        raise InputError("These labels are a draft that failed the checks. Correct them before signing off.")
    return replace(metadata, sign_off=replace(sign_off, checksum=compute_label_checksum(labels)))


def detect_edits(labels: sitk.Image, metadata: SegmentationMetadata) -> SegmentationMetadata:
    """Return `metadata`, marked as edited if a structure's voxel count differs from the stored one.

    Counts survive reorienting, padding and a change of format. Resampling changes them without being an edit, so labels
    with another voxel size keep their state. A cartilage stays withheld until that cartilage has been edited.
    A sign-off is removed if any voxel differs from those that were signed.
    """
    if metadata.sign_off and metadata.sign_off.checksum != compute_label_checksum(labels):
        metadata = replace(metadata, sign_off=None)
    is_same_voxel_size = math.isclose(metadata.voxel_volume, math.prod(labels.GetSpacing()), rel_tol=1e-3)
    if not metadata.made_by_kneeseg or not is_same_voxel_size:
        return metadata
    counts = count_structure_voxels(labels)
    if counts == metadata.voxel_counts:
        return metadata
    withheld_thickness = {
        key: reason
        for key, reason in metadata.get_withheld_thickness().items()
        if counts.get(key) == metadata.voxel_counts.get(key)
    }
    return replace(metadata, edited=True, withheld_thickness=withheld_thickness, voxel_counts=counts)
