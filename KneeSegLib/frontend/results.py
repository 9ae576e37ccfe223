"""A result on its way to Slicer's scene, and back from it with the user's edits."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.frontend.labels import compute_checksum
from KneeSegLib.frontend.meshes import encode_meshes
from KneeSegLib.geometry.subvoxel import SubvoxelSegmentation
from KneeSegLib.io.image_metadata import METADATA_KEY
from KneeSegLib.io.label_maps import get_output_structures, read_label_map
from KneeSegLib.io.label_provenance import stamp_metadata
from KneeSegLib.io.segments import LabelMap
from KneeSegLib.io.subvoxel_files import pack_subvoxel, unpack_subvoxel
from KneeSegLib.prediction.meshes import build_meshes
from KneeSegLib.prediction.subvoxel import apply_label_edits, build_label_subvoxel


def encode_result(
    label_map: LabelMap,
    summary: Mapping[str, Any],
    subvoxel: SubvoxelSegmentation | None,
    extra_steps: Mapping[str, Callable[[], object]] | None = None,
) -> dict[str, Any]:
    """Return the payload from which Slicer creates a result.

    Args:
        label_map: The labels with their provenance.
        summary: The JSON output of `segment`, or the metadata's stored form.
        subvoxel: The sub-voxel segmentation that agrees with the labels, if there is one.
        extra_steps: By key, functions that compute further items of the payload.
    """
    labels, metadata = label_map.image, stamp_metadata(label_map.image, label_map.metadata)
    meshes = build_meshes(subvoxel or build_label_subvoxel(labels))
    steps: dict[str, Callable[[], object]] = {
        "subvoxel": lambda: subvoxel and pack_subvoxel(subvoxel),
        "meshes": lambda: encode_meshes(meshes),
        "checksum": lambda: compute_checksum(labels),
        **(extra_steps or {}),
    }
    return dict(zip(steps, map_in_threads(operator.call, steps.values()), strict=True)) | {
        "labels": labels,
        "metadata": metadata.to_json(),
        "facts": dict(summary),
        "structures": [structure.key for structure in get_output_structures(labels, metadata)],
    }


@dataclass(frozen=True, eq=False)
class SceneResult:
    """A result as it is in the scene now.

    Attributes:
        label_map: The current labels. Their metadata says whether they were edited, and has no outdated sign-off.
        checksum: Of the current labels.
        packed_subvoxel: The stored sub-voxel segmentation, without the edits made in Segment Editor.
    """

    label_map: LabelMap
    checksum: str
    packed_subvoxel: bytes | None

    @classmethod
    def from_payload(cls, payload: Mapping[str, Any]) -> "SceneResult":
        """Parse what the module's `Result.createPayload` returns.

        Raises:
            InputError: If no segment is recognized.
        """
        payload["segments"].SetMetaData(METADATA_KEY, payload["metadata"])
        label_map = read_label_map(payload["segments"])
        checksum = compute_checksum(label_map.image)
        was_made_by_kneeseg = SegmentationMetadata.from_json(payload["metadata"]).made_by_kneeseg
        metadata = replace(label_map.metadata, edited=was_made_by_kneeseg and checksum != payload["automatic_checksum"])
        label_map.image.SetMetaData(METADATA_KEY, metadata.to_json())
        return cls(replace(label_map, metadata=metadata), checksum, payload["subvoxel"])

    def read_stored_subvoxel(self) -> SubvoxelSegmentation | None:
        """Return the stored sub-voxel segmentation, unless the labels have left its grid, as after hardening."""
        subvoxel = unpack_subvoxel(self.packed_subvoxel) if self.packed_subvoxel else None
        return subvoxel if subvoxel and subvoxel.matches_grid(self.label_map.image) else None

    def build_subvoxel(self) -> SubvoxelSegmentation:
        """Return a sub-voxel segmentation of the current labels, which is the stored one wherever they are unedited."""
        subvoxel, labels = self.read_stored_subvoxel(), self.label_map.image
        return apply_label_edits(subvoxel, labels) if subvoxel else build_label_subvoxel(labels)
