"""Quality metrics of a segmentation that need no reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from KneeSegLib.core.acquisition import SliceGap
from KneeSegLib.core.structures import BONE_PAIR_BY_KEY, PATELLA, STRUCTURE_BY_KEY
from KneeSegLib.core.threads import map_in_threads
from KneeSegLib.geometry.grid import Array
from KneeSegLib.geometry.resampling import resample_linear
from KneeSegLib.prediction.prediction import Prediction
from KneeSegLib.preprocessing.normalization import Scan
from KneeSegLib.preprocessing.padding import find_slice_gaps
from KneeSegLib.quality_control.base_visibility import is_base_hidden
from KneeSegLib.quality_control.features import compute_classifier_features
from KneeSegLib.quality_control.pair_metrics import SPACING_MM, PairMetrics, StructureMetrics, compute_pair_metrics
from KneeSegLib.quality_control.signal_void import find_signal_void
from KneeSegLib.quality_control.tolerances import get_excess_spacing
from KneeSegLib.quality_control.uncertainty import Finding, compute_uncertainty, locate_peak, subsample_volume

_VOLUME_ONLY_WEIGHT = 0.25  # Only the volume of an unpaired structure is measured, which a local error changes little.


@dataclass(frozen=True, eq=False)
class QualityMetrics:
    """The quality metrics of a segmentation. Points are in the anatomical frame, in mm.

    Attributes:
        pairs: By the key of each bone that was found, its metrics and its cartilage's.
        unpaired: By key, the metrics of the other structures that were found.
        slice_spacing: Between the acquired slices, in mm.
        side_margin: The advantage of the detected side's fit over the mirrored one.
        joint_center: A point inside the scan.
        void: The region without signal beside the bones, if there is one.
        gaps: One point in the knee for each run of blank slices that passes through it.
        has_hidden_base: Whether the contrast hides where cartilage meets bone.
    """

    pairs: dict[str, PairMetrics]
    unpaired: dict[str, StructureMetrics]
    slice_spacing: float
    side_margin: float
    joint_center: Array
    void: Finding | None = None
    gaps: Sequence[Finding] = ()
    has_hidden_base: bool = False

    @property
    def structures(self) -> dict[str, StructureMetrics]:
        """By key, the metrics of every structure that was found."""
        bones = {key: pair.bone for key, pair in self.pairs.items()}
        cartilages = {
            BONE_PAIR_BY_KEY[key].cartilage.key: pair.cartilage for key, pair in self.pairs.items() if pair.cartilage
        }
        return bones | cartilages | self.unpaired

    def get_features(self, key: str) -> dict[str, float]:
        """Return the inputs of the error models of the structure `key`, which was found."""
        return self.structures[key].features | {"excess_spacing": get_excess_spacing(self.slice_spacing)}


def compute_quality_metrics(scan: Scan, prediction: Prediction, slice_spacing: float) -> QualityMetrics:
    """Compare a prediction with its scan, its fitted model and its coarse stage.

    Args:
        scan: The normalized scan.
        prediction: The method's result, with at least one bone.
        slice_spacing: Between the acquired slices in mm, before any upsampling.
    """
    gaps = find_slice_gaps(scan.acquired)
    keys = list(prediction.fractions)
    pair_metrics = map_in_threads(lambda key: compute_pair_metrics(BONE_PAIR_BY_KEY[key], scan, prediction, gaps), keys)
    pairs = dict(zip(keys, pair_metrics, strict=True))
    joint_points = [pair.joint_center for key, pair in pairs.items() if key != PATELLA.key]
    joint_center = joint_points[-1] if joint_points else scan.volume.grid.center
    return QualityMetrics(
        pairs=pairs,
        unpaired={key: _compute_unpaired_metrics(key, scan, prediction) for key in prediction.unpaired},
        slice_spacing=slice_spacing,
        side_margin=prediction.fit.side_margin,
        joint_center=joint_center,
        void=find_signal_void(scan, prediction.fit),
        gaps=_locate_gaps(gaps, prediction) if gaps else (),
        has_hidden_base=is_base_hidden(scan, prediction),
    )


def _compute_unpaired_metrics(key: str, scan: Scan, prediction: Prediction) -> StructureMetrics:
    samples = subsample_volume(prediction.unpaired[key], SPACING_MM)
    fraction, is_acquired = (
        resample_linear(prediction.unpaired[key], samples.grid),
        scan.get_acquired_mask(samples.grid),
    )
    features = compute_classifier_features(STRUCTURE_BY_KEY[key], prediction, fraction, is_acquired)
    features["log_volume"] = math.log(float(fraction.values.sum()) * fraction.grid.voxel_volume / 1000 + 1e-3)
    uncertainty = _VOLUME_ONLY_WEIGHT * compute_uncertainty(samples.values) * is_acquired
    return StructureMetrics(features, locate_peak(samples.with_values(uncertainty)))


def _locate_gaps(gaps: list[SliceGap], prediction: Prediction) -> list[Finding]:
    maps = [subsample_volume(bone_and_cartilage, SPACING_MM) for _, bone_and_cartilage in prediction.fractions.values()]
    points, findings = np.concatenate([volume.grid.get_mask_points(volume.values > 0.5) for volume in maps]), []
    for gap in gaps:
        center = (gap.start + gap.end) / 2
        is_near = np.abs(points[:, gap.axis] - center) < (gap.end - gap.start) / 2 + SPACING_MM
        if is_near.any():
            point = np.where(np.arange(3) == gap.axis, center, points[is_near].mean(axis=0))
            findings.append(Finding(point, float(is_near.sum() * maps[0].grid.voxel_volume)))
    return findings
