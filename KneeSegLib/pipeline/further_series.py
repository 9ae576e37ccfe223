"""Segmenting a further series of a study near the joint, starting from the fit to the best series."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from KneeSegLib.core.channels import BONE, BONE_AND_CARTILAGE
from KneeSegLib.core.errors import SegmentationError
from KneeSegLib.core.progress import ignore_progress
from KneeSegLib.core.settings import AutoSettings
from KneeSegLib.core.structures import AXIS_SUPERIOR, PATELLA
from KneeSegLib.fusion.alignment import (
    MAX_ALIGNMENT_ERROR_MM,
    BoneAlignment,
    FixedBone,
    compute_joint_center,
    sample_surface_points,
    select_transforms,
)
from KneeSegLib.fusion.weighting import AlignedSeries
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array
from KneeSegLib.io.scans import InputImage
from KneeSegLib.methods import auto
from KneeSegLib.models.model import Model
from KneeSegLib.pipeline.stages import PipelineResult
from KneeSegLib.prediction.prediction import LocalizationResult
from KneeSegLib.preprocessing.acquisition import describe_scan_acquisition
from KneeSegLib.preprocessing.bilateral import select_leg
from KneeSegLib.preprocessing.normalization import Scan, preprocess_image

_MAX_COARSE_ERROR_MM = 2.0
_MAX_MENISCUS_SPACING_MM = 2.5
_JOINT_MARGINS_MM = np.array([[14.0, 8.0, 9.0], [8.0, 9.0, 9.0]])
"""Before and after the cartilage on each axis. The tibia's attachments lie below it."""
_MISMATCH_REASON = "its bones do not match those of the best series"


@dataclass(frozen=True, eq=False)
class SeriesSegmenter:
    """Segments the further series of a study.

    Attributes:
        best: The result for the best series.
        model: A model that has the auto method.
        settings: The settings of that method.
    """

    best: PipelineResult
    model: Model
    settings: AutoSettings

    @cached_property
    def _fixed_bones(self) -> dict[str, FixedBone]:
        return self._prepare_surfaces(BONE)

    @cached_property
    def _fixed_outer_surfaces(self) -> dict[str, FixedBone]:
        return self._prepare_surfaces(BONE_AND_CARTILAGE)

    def _prepare_surfaces(self, channel: int) -> dict[str, FixedBone]:
        fractions = self.best.prediction.fractions
        return {key: FixedBone.from_fraction(maps[channel], self.best.scan) for key, maps in fractions.items()}

    def segment_series(self, source: InputImage) -> AlignedSeries:
        """Predict the structures in `source`, and register each bone to the best series.

        Raises:
            InputError: If the image is empty.
            SegmentationError: If it does not show the same bones. The message can follow "because".
        """
        fit = self.best.prediction.fit
        scan = select_leg(preprocess_image(source.image), fit.side)
        transforms = self._locate_bones(scan)
        transformed_fit = replace(
            fit, part_fits={key: fit.part_fits[key].apply_transform(transforms[key]) for key in transforms}
        )
        joint_points = np.concatenate([transforms[key](self._joint_points[key]) for key in transforms])
        joint = scan.crop(
            joint_points.min(axis=0) - _JOINT_MARGINS_MM[0], joint_points.max(axis=0) + _JOINT_MARGINS_MM[1]
        )
        if not joint.volume.values.size:
            raise SegmentationError("it does not show the joint")
        # The other series take the place of the mirror image. Thick axial slices lie flat on the menisci.
        view_count = 0 if scan.volume.grid.spacing[AXIS_SUPERIOR] > _MAX_MENISCUS_SPACING_MM else 1
        prediction = auto.predict_segmentation(
            joint, self.model, self.settings, ignore_progress, LocalizationResult(transformed_fit), view_count
        )
        # Some contrasts hide the subchondral surface. Registering it would copy the best series' error to the others.
        points = {key: sample_surface_points(outer, joint) for key, (_, outer) in prediction.fractions.items()}
        alignments = _register_surfaces(self._fixed_outer_surfaces, points, transforms)
        if not (transforms := select_transforms(alignments, MAX_ALIGNMENT_ERROR_MM)):
            raise SegmentationError(_MISMATCH_REASON)
        return AlignedSeries(joint, prediction, describe_scan_acquisition(source.image, scan), transforms)

    @cached_property
    def _joint_points(self) -> dict[str, Array]:
        """By bone key, points in the fitted model's cartilage, which is complete even if the knee's is not."""
        points = {}
        for key, part_fit in self.best.prediction.fit.part_fits.items():
            maps = part_fit.model.reference.distance_maps
            is_inside = maps.values[..., BONE_AND_CARTILAGE] < 0
            is_cartilage = is_inside & (maps.values[..., BONE] > 0)
            mask = is_inside if key == PATELLA.key or not is_cartilage.any() else is_cartilage
            points[key] = part_fit.to_scan(maps.grid.get_mask_points(mask)[::11])
        return points

    def _locate_bones(self, scan: Scan) -> dict[str, Affine]:
        """Register the coarse network's bones, from the headers' alignment or else from the bones' centroids."""
        [probabilities] = auto.predict_coarse(scan, self.model, (False,))
        points = {key: sample_surface_points(probabilities[key], scan) for key in self._fixed_bones}
        header_transform = scan.orientation.to_lps.inverse() @ self.best.scan.orientation.to_lps
        alignments = _register_surfaces(self._fixed_bones, points, dict.fromkeys(points, header_transform))
        if not (transforms := select_transforms(alignments, _MAX_COARSE_ERROR_MM)):
            fixed_center, center = map(compute_joint_center, (self.best.prediction.coarse_probabilities, probabilities))
            centered = Affine.from_point_pair(fixed_center, center, header_transform.matrix)
            transforms = select_transforms(
                _register_surfaces(self._fixed_bones, points, dict.fromkeys(points, centered)), _MAX_COARSE_ERROR_MM
            )
        if not transforms:
            raise SegmentationError(_MISMATCH_REASON)
        return transforms


def _register_surfaces(
    fixed: dict[str, FixedBone], points: dict[str, Array], transforms: dict[str, Affine]
) -> dict[str, BoneAlignment]:
    alignments = {key: fixed[key].register_points(points[key], transforms[key]) for key in points}
    return {key: alignment for key, alignment in alignments.items() if alignment}
