"""Grading each structure of a segmentation from its quality metrics."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from KneeSegLib.core.acquisition import Acquisition
from KneeSegLib.core.structures import (
    BONE_PAIRS,
    PATELLA,
    UNPAIRED_STRUCTURES,
    BoneCartilagePair,
    Structure,
    select_structures,
)
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.models.manifest import MethodConfig
from KneeSegLib.prediction.prediction import Prediction
from KneeSegLib.preprocessing.normalization import Scan
from KneeSegLib.quality_control.base_visibility import HIDDEN_BASE_REASON
from KneeSegLib.quality_control.metrics import QualityMetrics, compute_quality_metrics
from KneeSegLib.quality_control.pair_metrics import PairMetrics
from KneeSegLib.quality_control.thresholds import QualityThresholds, load_thresholds
from KneeSegLib.quality_control.tolerances import MAX_THICKNESS_ERROR, get_tolerated_error
from KneeSegLib.quality_control.uncertainty import Finding
from KneeSegLib.quality_control.verdict import FlaggedLocation, QualityAssessment

SAFETY_DEVIATION_COUNT = 1.28
"""A structure is ok if the tolerated error lies this many deviations above the predicted one: its 90th percentile."""

_HUMAN_SCALE_RANGE, _TYPICAL_SCALE_RANGE = (0.68, 1.5), (0.72, 1.35)
_MIN_JOINT_COVERAGE = 0.96
_MIN_CARTILAGE_RATIO, _MAX_CARTILAGE_RATIO = 0.4, 1.9
_MIN_UNCERTAIN_VOLUME_MM3 = 100.0
"""About 1 mm of thickness over the neighborhood of a location."""
_NOT_FOUND_ADVICE = {
    "ligament": "It may not show in this scan; this is not a diagnosis of a tear.",
    "meniscus": "It may not show in this scan; this is not a diagnosis.",
    "bone": "It may lie outside the scan.",
}


def assess_segmentation(
    scan: Scan,
    prediction: Prediction,
    config: MethodConfig,
    acquisition: Acquisition,
    structure_keys: Collection[str] | None = None,
) -> QualityAssessment:
    """Grade a prediction, and locate what a reader should check.

    Args:
        scan: The normalized scan that `prediction` belongs to.
        prediction: The method's result, with at least one bone.
        config: The method's configuration in the model.
        acquisition: Gives the true slice spacing.
        structure_keys: The structures to grade. None is all that the method was trained to segment.

    Raises:
        InputError: If the quality control record of `config` is invalid.
    """
    metrics = compute_quality_metrics(scan, prediction, acquisition.slice_spacing)
    keys = config.structures if structure_keys is None else structure_keys
    return assess_quality(metrics, load_thresholds(config), keys, scan.orientation.to_lps)


def assess_quality(
    metrics: QualityMetrics, thresholds: QualityThresholds, structure_keys: Collection[str], to_lps: Affine
) -> QualityAssessment:
    """Grade a segmentation from its metrics.

    Args:
        metrics: Its quality metrics.
        thresholds: Those of its model and method.
        structure_keys: The structures to grade.
        to_lps: The transform from the anatomical frame of `metrics` to LPS.
    """
    structures = select_structures(structure_keys)
    verdict = QualityAssessment(
        structure_verdicts={structure.key: "ok" for structure in structures},
        is_side_confident=metrics.side_margin > thresholds.side_margin,
        joint_center=tuple(to_lps(metrics.joint_center).tolist()),
    )
    grader = _Grader(
        verdict, metrics, thresholds if thresholds.calibrated else thresholds.without_calibration(), to_lps
    )
    grader.check_recognition()
    if verdict.overall != "failed":
        for pair in BONE_PAIRS:
            if pair.bone in structures or pair.cartilage in structures:
                grader.check_pair(pair, pair.cartilage in structures)
        for structure in structures:
            grader.check_structure(structure)
    grader.check_scan()
    if verdict.overall != "failed":
        grader.check_calibration(structures)
    return verdict


@dataclass(frozen=True)
class _Grader:
    """The checks, each of which updates `verdict`."""

    verdict: QualityAssessment
    metrics: QualityMetrics
    thresholds: QualityThresholds
    to_lps: Affine

    def check_recognition(self) -> None:
        pairs = self.metrics.pairs
        long_bones = {key: pairs[key] for key in pairs if key != PATELLA.key and pairs[key].joint_coverage > 0.5}
        if not long_bones:
            self.verdict.add_issue("No knee joint was found in the field of view.", "failed")
        for key, metrics in long_bones.items():
            if failure := _describe_failure(metrics, self.thresholds):
                self.verdict.add_issue(
                    f"The {key} {failure}.", "failed", position=self.to_lps(metrics.joint_center).tolist()
                )

    def check_scan(self) -> None:
        for gap in self.metrics.gaps:
            self._add_issue(
                "Blank slices pass through the knee. Nothing is labelled there; export the scan again.", gap
            )
        if void := self.metrics.void:
            self._add_issue(
                "Part of the joint gives no signal, as happens near metal. Outlines there are guesses.", void
            )

    def check_pair(self, pair: BoneCartilagePair, has_cartilage: bool) -> None:
        """Apply the anatomical rules, which need no calibration."""
        metrics, cartilage = self.metrics.pairs.get(pair.key), pair.cartilage.name.lower()
        pair_keys, cartilage_keys = [pair.key, pair.cartilage.key], [pair.cartilage.key]
        if metrics is None or metrics.joint_coverage < 0.2 or metrics.agreement < 0.5:
            self._add_issue(f"The {pair.key} was not found, or lies outside the scan.", _get_center(metrics), pair_keys)
            if metrics is None:
                self.verdict.not_found += [key for key in pair_keys if key in self.verdict.structure_verdicts]
            return
        if pair != PATELLA and not _TYPICAL_SCALE_RANGE[0] < metrics.scale < _TYPICAL_SCALE_RANGE[1]:
            size = "small" if metrics.scale < 1 else "large"
            self._add_issue(f"The {pair.key} is unusually {size}. Check the voxel spacing.", _get_center(metrics))
        if metrics.joint_coverage < _MIN_JOINT_COVERAGE:
            self._add_issue(f"The field of view cuts off part of the {cartilage}.", metrics.truncation, cartilage_keys)
        if not has_cartilage:
            return
        if not metrics.cartilage or not _MIN_CARTILAGE_RATIO < metrics.cartilage_ratio < _MAX_CARTILAGE_RATIO:
            amount = "much" if metrics.cartilage and metrics.cartilage_ratio > 1 else "little"
            reason = f"Unusually {amount} {cartilage} was found: disease, or an error."
            self._add_issue(reason, Finding((metrics.cartilage or metrics.bone).least_certain.point), cartilage_keys)
        for defect in metrics.defects:
            self._add_location(f"Full-thickness gap in the {cartilage}: a defect, or an error", defect, pair.cartilage)

    def check_structure(self, structure: Structure) -> None:
        """Apply the error models."""
        key, name, metrics = structure.key, structure.name.lower(), self.metrics.structures.get(structure.key)
        if metrics is None:
            if structure in UNPAIRED_STRUCTURES:
                self._add_issue(f"The {name} was not found. {_NOT_FOUND_ADVICE[structure.tissue]}", None, [key])
                self.verdict.not_found.append(key)
            return
        features = self.metrics.get_features(key)
        error_model, thickness_model = self.thresholds.error_models.get(key), self.thresholds.thickness_models.get(key)
        error = error_model.predict_error(features, SAFETY_DEVIATION_COUNT) if error_model else 0.0
        if error > get_tolerated_error(structure, self.metrics.slice_spacing):
            self._add_issue(f"The outline of the {name} is uncertain in this scan.", metrics.least_certain, [key])
        elif metrics.least_certain.impact_mm3 > _MIN_UNCERTAIN_VOLUME_MM3:
            self._add_location(f"The outline of the {name} is least certain here", metrics.least_certain, structure)
        if structure.tissue == "cartilage" and self.metrics.has_hidden_base:
            self.verdict.withheld_thickness[key] = HIDDEN_BASE_REASON
        elif thickness_model and thickness_model.predict_error(features) > MAX_THICKNESS_ERROR:
            self.verdict.withheld_thickness[key] = "the scan does not show the cartilage's boundaries clearly enough"

    def check_calibration(self, structures: Sequence[Structure]) -> None:
        advice = "so look through the outlines."
        if not self.thresholds.calibrated:
            self.verdict.add_issue(f"The checks are not calibrated for this model and method, {advice}")
            return
        keys = self.metrics.structures.keys() - self.thresholds.error_models.keys()
        if uncalibrated := [structure for structure in structures if structure.key in keys]:
            names = ", ".join(structure.name.lower() for structure in uncalibrated)
            self._add_issue(
                f"The checks are not calibrated for this model's {names}, {advice}",
                self.metrics.structures[uncalibrated[0].key].least_certain,
                [structure.key for structure in uncalibrated],
            )

    def _add_issue(self, reason: str, finding: Finding | None, keys: Sequence[str] | None = None) -> None:
        finding = finding or Finding(self.metrics.joint_center)
        self.verdict.add_issue(
            reason, keys=keys, position=self.to_lps(finding.point).tolist(), impact_mm3=finding.impact_mm3
        )

    def _add_location(self, description: str, finding: Finding, structure: Structure) -> None:
        position = tuple(self.to_lps(finding.point).tolist())
        self.verdict.add_location(FlaggedLocation(position, description, structure.key, "", finding.impact_mm3))


def _get_center(metrics: PairMetrics | None) -> Finding | None:
    return Finding(metrics.joint_center) if metrics else None


def _describe_failure(metrics: PairMetrics, thresholds: QualityThresholds) -> str:
    if metrics.correlation < thresholds.failing_correlation or metrics.agreement < thresholds.failing_agreement:
        return "could not be recognised: nothing in the scan has its shape"
    is_human_size = _HUMAN_SCALE_RANGE[0] < metrics.scale < _HUMAN_SCALE_RANGE[1]
    return "" if is_human_size else "is not of a human size; the voxel spacing may be wrong"
