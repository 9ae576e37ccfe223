"""Fitting the model to a label map, which gives its true orientation and its side, and validates its bones."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import BONE_PAIRS, FEMUR, PAIRED_STRUCTURES, PATELLA, TIBIA, BoneCartilagePair, Side
from KneeSegLib.deformation.fit import KneeFit
from KneeSegLib.deformation.fitting import build_membership_inputs, fit_to_memberships, score_initial_alignment
from KneeSegLib.deformation.model import DeformationModel
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.geometry.orientation import ImageOrientation, reorient_to_anatomical
from KneeSegLib.geometry.resampling import resample_linear
from KneeSegLib.io.label_validation import MAPPING_ADVICE, check_label_anatomy
from KneeSegLib.preprocessing.orientation_search import IDENTITY_PERMUTATION, AxisPermutation, rank_rotations

_CROP_MARGIN_MM = 9
_ORIENTATION_SEARCH_CORRELATION = 0.955  # Below this, other orientations are tried.
_HEADER_ERROR_FACTOR = 0.7  # Another orientation must reduce the error by this factor to replace the header's.
_PATELLA_CORRELATION_FLOOR = 0.93
_MIN_LONG_BONE_CORRELATION, _MIN_PATELLA_CORRELATION = 0.88, 0.6
_MIN_LONG_BONE_VOLUME_MM3, _MIN_PATELLA_VOLUME_MM3 = 35000, 8000


@dataclass(frozen=True, eq=False)
class LabelFit:
    """A label map in its true anatomical orientation, with the model's fit to it."""

    labels: Volume
    orientation: ImageOrientation
    fit: KneeFit
    axis_permutation: AxisPermutation
    """From the header's anatomical orientation to the true one."""

    @property
    def side(self) -> Side:
        """Unknown if the header's orientation is wrong, because the header may then be mirrored too."""
        return self.fit.side if self.axis_permutation == IDENTITY_PERMUTATION else "unknown"


def fit_labels(model: DeformationModel, image: sitk.Image) -> LabelFit:
    """Fit `model` to the bones of the label map `image`. Labels outside the bone-cartilage pairs have no effect.

    Raises:
        InputError: The labels are empty, or do not form a knee in KneeSeg's numbering.
    """
    labels, orientation = reorient_to_anatomical(image)
    if not labels.values.any():
        raise InputError("The label map is empty.")
    check_label_anatomy(labels)
    cropped = _crop_to_pairs(labels)
    grid, bones = cropped.grid.with_spacing(1.4), {}
    for pair in BONE_PAIRS:
        mask = cropped.with_values(cropped.values == pair.bone.label)
        if pair.key in model.part_models and mask.values.any() and not _is_truncated(mask, pair, labels.grid):
            bones[pair.key] = resample_linear(mask, grid)
    if FEMUR.key not in bones and TIBIA.key not in bones:
        raise InputError(
            f"The label map has neither a femur ({FEMUR.bone.label}) nor a tibia ({TIBIA.bone.label}). {MAPPING_ADVICE}"
        )
    permutation, fit = _fit_best_orientation(model, bones, grid)
    for key, part_fit in fit.part_fits.items():
        if part_fit.correlation < (_MIN_PATELLA_CORRELATION if key == PATELLA.key else _MIN_LONG_BONE_CORRELATION):
            raise InputError(
                f"What is labelled as the {key} does not have the shape and place of one. {MAPPING_ADVICE}"
            )
    return LabelFit(labels.reorient(*permutation), orientation.reorient(*permutation), fit, permutation)


def _fit_best_orientation(
    model: DeformationModel, bones: dict[str, Volume], grid: Grid
) -> tuple[AxisPermutation, KneeFit]:
    def reorient_inputs(permutation: AxisPermutation) -> tuple[dict[str, Volume], Volume]:
        fov_mask = Volume(np.ones(grid.shape, bool), grid).reorient(*permutation)
        return {key: bone.reorient(*permutation) for key, bone in bones.items()}, fov_mask

    def score_orientation(permutation: AxisPermutation) -> float:
        return score_initial_alignment(
            build_membership_inputs(model, *reorient_inputs(permutation)), model.flexion_center
        )

    fits = {IDENTITY_PERMUTATION: fit_to_memberships(model, *reorient_inputs(IDENTITY_PERMUTATION))}
    if _get_min_correlation(fits[IDENTITY_PERMUTATION]) < _ORIENTATION_SEARCH_CORRELATION:
        for permutation in rank_rotations(score_orientation, 3):
            fits[permutation] = fit_to_memberships(model, *reorient_inputs(permutation))
    errors = {permutation: 1 - _get_min_correlation(fit) for permutation, fit in fits.items()}
    errors[IDENTITY_PERMUTATION] *= _HEADER_ERROR_FACTOR
    best_permutation = min(errors, key=errors.__getitem__)
    return best_permutation, fits[best_permutation]


def _get_min_correlation(fit: KneeFit) -> float:
    """Count the patella with limited weight: a poor fit of it suggests swapped anterior and posterior."""
    return min(
        max(part_fit.correlation, _PATELLA_CORRELATION_FLOOR) if key == PATELLA.key else part_fit.correlation
        for key, part_fit in fit.part_fits.items()
    )


def _crop_to_pairs(labels: Volume) -> Volume:
    """Crop non-empty `labels` around the bone-cartilage pairs, or around all labels if there are none."""
    cropped = labels[labels.grid.get_bounding_box(labels.values, _CROP_MARGIN_MM)]
    mask = np.zeros(cropped.grid.shape, bool)
    for structure in PAIRED_STRUCTURES:
        mask |= cropped.values == structure.label
    return cropped[cropped.grid.get_bounding_box(mask, _CROP_MARGIN_MM)] if mask.any() else cropped


def _is_truncated(mask: Volume, bone_pair: BoneCartilagePair, bounds: Grid) -> bool:
    """Return whether the field of view `bounds` leaves too little of the bone's `mask` to identify its shape."""
    min_volume = _MIN_PATELLA_VOLUME_MM3 if bone_pair == PATELLA else _MIN_LONG_BONE_VOLUME_MM3
    if np.count_nonzero(mask.values) * mask.grid.voxel_volume >= min_volume:
        return False
    return mask.grid[mask.grid.get_bounding_box(mask.values, 0)].touches_boundary(bounds)
