"""The work of a case job and of a knee job: make or import the labels, and then bring the outputs up to date."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from KneeSegLib.cohort.case_directory import SUBVOXEL_FILE
from KneeSegLib.cohort.case_labels import read_listed_labels
from KneeSegLib.cohort.case_outputs import write_case_outputs
from KneeSegLib.cohort.jobs import CaseJob, KneeJob
from KneeSegLib.cohort.label_files import clear_automatic_results, write_automatic_labels
from KneeSegLib.cohort.records import CONTRAST_TAGS, VISITS_SEPARATOR, CaseState
from KneeSegLib.cohort.signatures import compute_image_signature, compute_visits_signature
from KneeSegLib.core.errors import InputError, KneeSegError
from KneeSegLib.core.structures import Side
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.io.scans import InputImage, read_listed_scan
from KneeSegLib.io.study import read_listed_study
from KneeSegLib.io.subvoxel_files import write_subvoxel
from KneeSegLib.pipeline.export_data import ExportData
from KneeSegLib.pipeline.result import Segmentation
from KneeSegLib.pipeline.segment import segment

_SPACING_NAMES = ("vertical spacing", "front-back spacing", "sideways spacing")


@dataclass(frozen=True, eq=False)
class _LoadedCase:
    """A job with its scans, the best one first, and the case's state with the identity of that scan."""

    job: CaseJob
    scans: list[InputImage]
    state: CaseState

    @property
    def scan(self) -> InputImage | None:
        return self.scans[0] if self.scans else None

    @property
    def segmentation_key(self) -> str:
        return self.job.compute_segmentation_key(self.state.scan_id)

    @property
    def has_labels(self) -> bool:
        return self.job.has_labels(self.state.scan_id)


def run_case_job(job: CaseJob) -> None:
    """Segment the case or import its labels unless they are up to date, and then write its outputs."""
    loaded, export_data = _load_case(job), None
    if job.method_choice and not loaded.has_labels:
        if job.record.labels:
            export_data = _import_labels(loaded)
        else:
            export_data = _store_segmentation(loaded, _segment_case(loaded), loaded.segmentation_key)
    elif loaded.state.scan_id == job.case.state.scan_id:
        job.case.write_state(loaded.state)
    else:
        raise InputError("The scan has changed since it was segmented. Run the batch again.")
    write_case_outputs(job, loaded.scan, export_data)


def run_knee_job(job: KneeJob) -> None:
    """Segment the usable visits together. Each of the others gets a case job afterward, which reports the cause."""
    from KneeSegLib.pipeline.visits import UNSHARED_NOTE, share_bone_surfaces

    visits, results = [], {}
    for case_job in job.visits:
        with suppress(KneeSegError):
            loaded = _load_case(case_job)
            if not loaded.has_labels:
                results[loaded] = _segment_case(loaded)
            visits.append(loaded)
    signature = compute_visits_signature(loaded.segmentation_key for loaded in visits)
    if not results and all(loaded.state.visits_signature == signature for loaded in visits):
        return
    segmentations = [results.pop(loaded) if loaded in results else _segment_case(loaded) for loaded in visits]
    for loaded, result in zip(visits, share_bone_surfaces(segmentations), strict=True):
        key = loaded.segmentation_key + VISITS_SEPARATOR + signature
        export_data = _store_segmentation(loaded, result, key, len(visits) > 1 and UNSHARED_NOTE not in result.notes)
        write_case_outputs(loaded.job, loaded.scan, export_data)


def _load_case(job: CaseJob) -> _LoadedCase:
    record, state = job.record, job.case.state
    if not record.path:
        scans, image_signature = [], job.signatures.scan
    else:
        if job.method_choice and not job.method_choice.single_series and not record.labels:
            scans = read_listed_study(record.path, record.series, job.files + job.study_files)
        else:
            scans = [read_listed_scan(record.path, record.series, job.files)]
        image_signature = compute_image_signature(scans[0].image)
    is_same_scan = bool(state.scan_id) and (job.files_unchanged or image_signature == state.image_signature)
    scan_id = state.scan_id if is_same_scan else image_signature
    state = replace(
        state, scan_id=scan_id, file_signature=job.signatures.scan, image_signature=image_signature, error=""
    )
    return _LoadedCase(job, scans, state)


def _segment_case(loaded: _LoadedCase) -> Segmentation:
    choice = loaded.job.method_choice
    assert choice
    return segment(
        loaded.scans,
        method=choice.method,
        model=choice.model_path,
        side=cast(Side, loaded.job.record.side or "unknown"),
        settings=choice.settings,
        draft=True,
        structures=choice.structures,
        output_spacing=choice.output_spacing,
    )


def _store_segmentation(
    loaded: _LoadedCase, result: Segmentation, segmentation_key: str, shares_bones: bool = False
) -> ExportData:
    case, export_data = loaded.job.case, ExportData.from_segmentation(result)
    clear_automatic_results(case)
    if export_data.subvoxel:
        write_subvoxel(export_data.subvoxel, case.path / SUBVOXEL_FILE)
    # With the contrast stored, a change job need not read the scans again.
    contrast = {"contrast": result.contrast} if loaded.job.has_other_visits else {}
    state = replace(
        loaded.state,
        segmentation_key=segmentation_key,
        shares_bones=shares_bones,
        metadata=result.metadata.to_dict() | result.facts() | contrast,
        labels_file=write_automatic_labels(case, result.labels, result.metadata, loaded.state.scan_id),
        protocol=_extract_protocol(export_data),
    )
    case.write_state(state)
    return export_data


def _import_labels(loaded: _LoadedCase) -> ExportData:
    job = loaded.job
    label_map = read_listed_labels(job.record.labels, job.settings.label_map)
    listed_side = {"side": job.record.side} if job.record.side else {}
    export_data = ExportData.from_labels(label_map, loaded.scan, listed_side, edited=False)
    metadata = export_data.metadata
    if not job.settings.labels_only and export_data.measurement:
        metadata = replace(metadata, side=export_data.measurement.side)
    clear_automatic_results(job.case)
    state = replace(
        loaded.state,
        segmentation_key=loaded.segmentation_key,
        shares_bones=False,
        metadata=metadata.to_dict(),
        labels_file=write_automatic_labels(job.case, label_map.image, metadata, loaded.state.scan_id),
        protocol=_extract_protocol(export_data),
    )
    job.case.write_state(state)
    return export_data


def _extract_protocol(export_data: ExportData) -> dict[str, float]:
    acquisition, source = export_data.metadata.acquisition, export_data.source
    spacing = acquisition.spacing if acquisition else ImageOrientation.from_image(export_data.labels).grid.spacing
    protocol = dict(zip(_SPACING_NAMES, map(float, spacing), strict=True))
    for frame in source.dicom_frames[:1] if source else ():
        for tag in CONTRAST_TAGS:
            with suppress(TypeError, ValueError):  # The tag is missing or malformed.
                if math.isfinite(value := float(frame.header.get(tag))):
                    protocol[tag] = value
    return protocol
