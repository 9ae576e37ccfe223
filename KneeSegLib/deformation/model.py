"""The statistical deformation model (Eq. 2) of each bone with its cartilage, and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from KneeSegLib.core.structures import BONE_PAIRS
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.registration.bone_distance_map import BoneDistanceMap

_DISTANCE_STEP_MM = 0.08
_INTENSITY_STEP = 1 / 48


@dataclass(frozen=True, eq=False)
class PartModel:
    """The deformation model of one bone with its cartilage."""

    reference: BoneDistanceMap
    modes: Volume
    """In mm, shaped (..., 3, 1 + components): the mean displacement, then each component times its deviation."""
    average_images: Volume | None
    """One channel for each of the model's appearances."""

    @property
    def component_count(self) -> int:
        return int(self.modes.values.shape[-1]) - 1


@dataclass(frozen=True, eq=False)
class DeformationModel:
    """The deformation models of a knee's bones. The reference is a right knee."""

    part_models: dict[str, PartModel]
    """By bone key."""
    flexion_center: Array
    """A point on the reference's flexion axis, in mm."""
    appearances: tuple[str, ...]
    """The name of each average image."""
    quantiles: Array
    """For each average image, the tissue quantiles that scans are matched to."""

    def to_arrays(self) -> dict[str, Array]:
        """Return the stored form, in which volumes are quantized to int8."""
        arrays = {
            "hinge": self.flexion_center,
            "appearances": np.array(self.appearances, str),
            "quantiles": self.quantiles,
        }
        for key, part_model in self.part_models.items():
            mode_steps = np.maximum(np.abs(part_model.modes.values).max(axis=(0, 1, 2, 3)) / 127, 0.01)
            arrays |= _encode_volume(
                f"{key}_reference", part_model.reference.distance_maps, np.array(_DISTANCE_STEP_MM)
            )
            arrays |= _encode_volume(f"{key}_modes", part_model.modes, mode_steps)
            arrays[f"{key}_shaft"] = part_model.reference.shaft_direction
            if part_model.average_images:
                arrays |= _encode_volume(f"{key}_averages", part_model.average_images, np.array(_INTENSITY_STEP))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "DeformationModel":
        """Restore a model from its stored form. Raise KeyError if an array is missing."""
        part_models = {
            key: PartModel(
                BoneDistanceMap(_decode_volume(f"{key}_reference", arrays), arrays[f"{key}_shaft"], 0.0),
                _decode_volume(f"{key}_modes", arrays),
                _decode_volume(f"{key}_averages", arrays) if f"{key}_averages" in arrays else None,
            )
            for key in (bone_pair.key for bone_pair in BONE_PAIRS if f"{bone_pair.key}_shaft" in arrays)
        }
        return cls(part_models, arrays["hinge"], tuple(arrays["appearances"].tolist()), arrays["quantiles"])


def _encode_volume(name: str, volume: Volume, step: Array) -> dict[str, Array]:
    """Quantize to int8 and take differences along the first axis (modulo 256), which compress well."""
    levels = np.clip(np.rint(volume.values / step), -127, 127).astype(np.int8)
    return {
        name: np.diff(levels, axis=0, prepend=np.int8(0)),
        f"{name}_step": step,
        f"{name}_grid": np.array([volume.grid.spacing, volume.grid.origin]),
    }


def _decode_volume(name: str, arrays: Mapping[str, Array]) -> Volume:
    levels = arrays[name].astype(np.int8)
    for index in range(1, len(levels)):  # np.cumsum is 10 times slower along the first axis.
        levels[index] += levels[index - 1]
    values = levels * arrays[f"{name}_step"].astype(np.float32)
    return Volume(values, Grid(values.shape[:3], *arrays[f"{name}_grid"]))
