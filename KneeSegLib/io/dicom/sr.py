"""Writing DICOM structured reports of measurements (TID 1500), through highdicom."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import pydicom
from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from KneeSegLib.core.constants import VERDICT_DISPLAY_TEXT, VERSION
from KneeSegLib.core.structures import RESEARCH_USE
from KneeSegLib.core.types import PathLike
from KneeSegLib.io.atomic_write import write_atomically

CODING_SCHEME = "99KNEESEG"
"""The private scheme of measures without a standard code. Its code values are the keys of the JSON output."""
_GroupTemplate = sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
_UCUM_CODES = {"": ("1", "no units"), "mm": ("mm", "mm"), "deg": ("deg", "degrees"), "%": ("%", "percent")}
_VOLUME_KEYS = ("volume_mm3", "VC")


@dataclass(frozen=True)
class NumericValue:
    """A measure's key, its title of up to 64 characters, its value, and its unit in UCUM, or "" for a ratio."""

    key: str
    title: str
    value: float
    unit: str


@dataclass(frozen=True)
class MeasurementGroup:
    """The measures of one region.

    Attributes:
        name: The tracking identifier.
        values: The measures.
        segment_label: The segment that the region is, or is part of. None if it spans several.
        verdict: The verdict on that segment, or "".
        comment: Free text.
    """

    name: str
    values: Sequence[NumericValue]
    segment_label: str | None = None
    verdict: str = ""
    comment: str = ""


def write_dicom_sr(path: PathLike, seg_path: PathLike, groups: Sequence[MeasurementGroup]) -> None:
    """Write an unverified Comprehensive SR, in UTF-8, in the study of a DICOM segmentation that it references.

    Args:
        path: The output file.
        seg_path: A file that `write_dicom_seg` wrote.
        groups: The measures. A group's `segment_label` must be one of that file's.

    Raises:
        InputError: If `path` cannot be written.
    """
    with warnings.catch_warnings(action="ignore"):  # About the form of names and UIDs in the source headers.
        segmentation = pydicom.dcmread(seg_path, stop_before_pixels=True)
        device = sr.DeviceObserverIdentifyingAttributes(generate_uid(entropy_srcs=["KneeSeg", VERSION]), name="KneeSeg")
        content = sr.MeasurementReport(
            observation_context=sr.ObservationContext(
                observer_device_context=sr.ObserverContext(codes.DCM.Device, device)
            ),
            procedure_reported=codes.cid100.MRIUnspecifiedBodyRegion,
            imaging_measurements=[_create_group(group, segmentation) for group in groups],
        )
        report = sr.ComprehensiveSR(
            evidence=[segmentation, *_list_source_images(segmentation)],
            content=content[0],
            series_instance_uid=generate_uid(),
            series_number=segmentation.SeriesNumber,
            sop_instance_uid=generate_uid(),
            instance_number=1,
            manufacturer="KneeSeg",
            manufacturer_model_name="KneeSeg",
            software_versions=VERSION,
            series_description="KneeSeg measurements, for research use",
            is_complete=True,
        )
        report.SpecificCharacterSet = "ISO_IR 192"
        scheme = Dataset()
        scheme.CodingSchemeDesignator, scheme.CodingSchemeName = CODING_SCHEME, f"KneeSeg measures. {RESEARCH_USE}"
        report.CodingSchemeIdentificationSequence = [scheme]
        with write_atomically(path) as temporary_path:
            report.save_as(temporary_path)


def _list_source_images(segmentation: Dataset) -> list[Dataset]:
    """Return the identifiers of each image that `segmentation` was made from."""
    images = []
    for series in segmentation.ReferencedSeriesSequence:
        for instance in series.ReferencedInstanceSequence:
            image = Dataset()
            image.StudyInstanceUID, image.SeriesInstanceUID = segmentation.StudyInstanceUID, series.SeriesInstanceUID
            image.SOPClassUID, image.SOPInstanceUID = instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID
            images.append(image)
    return images


def _create_group(group: MeasurementGroup, segmentation: Dataset) -> _GroupTemplate:
    identifier = sr.TrackingIdentifier(generate_uid(), group.name)
    measurements = [_create_measurement(value) for value in group.values]
    evaluations = []
    if group.verdict:
        verdict = sr.CodedConcept(group.verdict, CODING_SCHEME, VERDICT_DISPLAY_TEXT[group.verdict])
        evaluations = [sr.QualitativeEvaluation(sr.CodedConcept("verdict", CODING_SCHEME, "Automatic check"), verdict)]
    template: _GroupTemplate
    if group.segment_label is None:
        template = sr.MeasurementsAndQualitativeEvaluations(
            identifier, measurements=measurements, qualitative_evaluations=evaluations
        )
    else:
        segment = next(item for item in segmentation.SegmentSequence if item.SegmentLabel == group.segment_label)
        source_series = sr.SourceSeriesForSegmentation(segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID)
        template = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            identifier,
            referenced_segment=sr.ReferencedSegment(
                segmentation.SOPClassUID,
                segmentation.SOPInstanceUID,
                segment.SegmentNumber,
                source_series=source_series,
            ),
            finding_type=_copy_concept(segment.SegmentedPropertyTypeCodeSequence[0]),
            finding_sites=[_create_finding_site(segment)],
            measurements=measurements,
            qualitative_evaluations=evaluations,
        )
    if group.comment:
        template[0].ContentSequence.append(sr.TextContentItem(codes.DCM.Comment, group.comment, "CONTAINS"))
    return template


def _copy_concept(item: Dataset) -> sr.CodedConcept:
    """Copy a code without its modifiers, which a content item must not nest."""
    return sr.CodedConcept(item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning)


def _create_finding_site(segment: Dataset) -> sr.FindingSite:
    """Return the anatomic region of `segment`, or else its type, with the laterality that modifies it."""
    [site] = segment.get("AnatomicRegionSequence") or segment.SegmentedPropertyTypeCodeSequence
    modifiers = site.get("AnatomicRegionModifierSequence") or site.get("SegmentedPropertyTypeModifierCodeSequence")
    return sr.FindingSite(_copy_concept(site), laterality=_copy_concept(modifiers[0]) if modifiers else None)


def _create_measurement(value: NumericValue) -> sr.Measurement:
    name = codes.SCT.Volume if value.key in _VOLUME_KEYS else sr.CodedConcept(value.key, CODING_SCHEME, value.title)
    unit_code, unit_meaning = _UCUM_CODES.get(value.unit, (value.unit, value.unit))
    return sr.Measurement(name, value.value, sr.CodedConcept(unit_code, "UCUM", unit_meaning))
