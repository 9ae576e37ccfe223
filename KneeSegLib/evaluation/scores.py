"""`evaluate`: the scores of every structure against a reference on any grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import FEMUR, LATERAL_MENISCUS, MEDIAL_MENISCUS, STRUCTURES, TIBIA
from KneeSegLib.core.types import PathLike
from KneeSegLib.evaluation.metrics import Distances, Overlap, compute_overlap, summarize_surface_distances
from KneeSegLib.evaluation.ski10 import compute_ski10_errors
from KneeSegLib.evaluation.table import BOTH_MENISCI, SCORE_NAMES, format_score_table
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.orientation import ImageOrientation, reorient_to_anatomical
from KneeSegLib.io.images import read_image
from KneeSegLib.io.label_maps import LabelSource, read_label_map
from KneeSegLib.io.label_resampling import resample_labels
from KneeSegLib.io.label_validation import check_label_anatomy, has_merged_menisci
from KneeSegLib.io.segments import LabelMap

_SKI10_KEYS = {structure.key for pair in (FEMUR, TIBIA) for structure in (pair.bone, pair.cartilage)}


@dataclass(frozen=True)
class Scores:
    """Scores by structure key, for the structures that the reference has. `notes` says why any is left out."""

    overlaps: dict[str, Overlap]
    distances: dict[str, Distances]
    ski10: dict[str, float | None] | None = None
    notes: list[str] = field(default_factory=list)

    def facts(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        structures = {key: self.overlaps[key].to_dict() | self.distances[key].to_dict() for key in self.overlaps}
        return {"structures": structures, "notes": self.notes} | ({"ski10": self.ski10} if self.ski10 else {})

    def table(self) -> list[list[str]]:
        """Return a header row and one formatted row for each structure."""
        return format_score_table(self.facts())


def evaluate(
    labels: LabelSource,
    reference: LabelSource,
    roi: PathLike | sitk.Image | None = None,
    *,
    label_map: Mapping[int, int] | None = None,
) -> Scores:
    """Score labels against a reference, on the reference's grid.

    Args:
        labels: The label file or image to score.
        reference: The reference label file or image.
        roi: The region image of a SKI10 case, which adds the SKI10 score.
        label_map: The registry's label for each of the reference's values. It also applies to `labels` if they are
            not valid without it.

    Raises:
        InputError: If a numbering makes no anatomical sense, the reference is empty, or the two do not overlap.
    """
    reference_map = read_checked_labels(reference, label_map, "reference")
    try:
        prediction_map = read_checked_labels(labels, None, "labels")
    except InputError:
        if not label_map:
            raise
        prediction_map = read_checked_labels(labels, label_map, "labels")
    scores = score_label_maps(prediction_map, reference_map, roi)
    prediction_map.log_unrecognized()
    reference_map.log_unrecognized()
    return scores


def read_checked_labels(source: LabelSource, mapping: Mapping[int, int] | None, role: str) -> LabelMap:
    """Read labels as `read_label_map` does, and check their numbering. `role` names them in the error message.

    Raises:
        InputError: If they cannot be read, or their numbering makes no anatomical sense.
    """
    label_map = read_label_map(source, mapping)
    # KneeSeg's own numbering is known, so a poor result gets a low score instead of an error.
    if not label_map.metadata.made_by_kneeseg:
        try:
            check_label_anatomy(reorient_to_anatomical(label_map.image)[0])
        except InputError as error:
            raise InputError(f"The {role} cannot be scored. {error}") from error
    return label_map


def score_label_maps(prediction: LabelMap, reference: LabelMap, roi: PathLike | sitk.Image | None = None) -> Scores:
    """Score `prediction` as `evaluate` does, without checking the numbering."""
    # A segment file of another program spans only its segments, so its grid is not the scan's field of view.
    if reference.has_segments and not reference.metadata.acquisition:
        reference = replace(reference, image=_pad_to_cover(reference.image, prediction.image))
    reference_labels, orientation = reorient_to_anatomical(reference.image)
    predicted_labels = _resample_to_reference(prediction.image, reference)
    if not reference_labels.values.any():
        raise InputError("The reference has no labeled voxel.")
    if not predicted_labels.values.any() and sitk.GetArrayViewFromImage(prediction.image).any():
        raise InputError("The labels lie wholly outside the reference's grid, so the two are not of the same scan.")
    label_groups, notes = {structure.key: [structure.label] for structure in STRUCTURES}, []
    is_unsided = prediction.has_unsided_meniscus or reference.has_unsided_meniscus
    if is_unsided or has_merged_menisci(reference_labels) or has_merged_menisci(predicted_labels):
        label_groups[BOTH_MENISCI] = label_groups.pop(MEDIAL_MENISCUS.key) + label_groups.pop(LATERAL_MENISCUS.key)
        notes.append("One of the label maps has a single label for both menisci, so they are scored together.")
    contact_masks = [
        _resample_to_reference(mask, reference).values > 0
        for mask in (prediction.get_contact_mask(), reference.get_contact_mask())
        if mask is not None
    ]
    searched_labels = {structure.label for structure in STRUCTURES if structure.key in prediction.metadata.structures}
    overlaps, distances, contested_keys, unsearched_keys = {}, {}, [], []
    for key, labels in label_groups.items():
        if not (reference_mask := _select_labels(reference_labels, labels)).any():
            continue
        predicted_mask = _select_labels(predicted_labels, labels)
        if searched_labels and searched_labels.isdisjoint(labels) and not predicted_mask.any():
            unsearched_keys.append(key)
        elif any((contact_mask & (predicted_mask | reference_mask)).any() for contact_mask in contact_masks):
            contested_keys.append(key)
        else:
            overlaps[key], distances[key] = _score_masks(predicted_mask, reference_mask, orientation)
    notes += _describe_unscored(unsearched_keys, "the method does not segment them")
    notes += _describe_unscored(contested_keys, "a segment that is not recognized may be part of them")
    if roi is None or _SKI10_KEYS.intersection(contested_keys):
        return Scores(overlaps, distances, None, notes)
    roi_image = roi if isinstance(roi, sitk.Image) else read_image(roi)
    if roi_image.GetDimension() != 3 or roi_image.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(f"`roi` must be one 3D volume, got size {roi_image.GetSize()}.")
    roi_bits = _resample_to_reference(roi_image, reference).values.astype(np.uint8)
    return Scores(overlaps, distances, compute_ski10_errors(predicted_labels, reference_labels, roi_bits), notes)


def _pad_to_cover(reference: sitk.Image, prediction: sitk.Image) -> sitk.Image:
    """Pad `reference` to the extent of `prediction`, if that contains it and has parallel axes, as its scan does."""
    corners = product(*((0, length - 1) for length in prediction.GetSize()))
    points = [prediction.TransformIndexToPhysicalPoint(corner) for corner in corners]
    indices = np.rint([reference.TransformPhysicalPointToContinuousIndex(point) for point in points]).astype(int)
    lower, upper = -indices.min(axis=0), indices.max(axis=0) + 1 - reference.GetSize()
    is_parallel = all(len(set(column)) <= 2 for column in indices.T.tolist())
    if not is_parallel or min(*lower, *upper) < 0:
        return reference
    return sitk.ConstantPad(reference, lower.tolist(), upper.tolist())


def _resample_to_reference(image: sitk.Image, reference: LabelMap) -> Volume:
    return reorient_to_anatomical(resample_labels(image, reference.image))[0]


def _select_labels(volume: Volume, labels: list[int]) -> Array:
    return np.asarray(reduce(np.logical_or, (volume.values == label for label in labels)))


def _score_masks(prediction: Array, reference: Array, orientation: ImageOrientation) -> tuple[Overlap, Distances]:
    grid = orientation.grid
    region = grid.get_bounding_box(prediction | reference, 1.5 * grid.spacing.max())
    distances = summarize_surface_distances(Volume(prediction, grid)[region], Volume(reference, grid)[region])
    position = distances.largest_at and tuple(orientation.to_lps(np.array(distances.largest_at)).tolist())
    return compute_overlap(prediction[region], reference[region], prediction.size), replace(
        distances, largest_at=position
    )


def _describe_unscored(keys: list[str], reason: str) -> list[str]:
    return [f"Not scored, because {reason}: {', '.join(SCORE_NAMES[key].lower() for key in keys)}."] if keys else []
