"""The files that make up one scan of a batch, and the knees in a set of DICOM files."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from KneeSegLib.cohort.records import CaseRecord
from KneeSegLib.cohort.signatures import compute_file_signature
from KneeSegLib.core.errors import InputError
from KneeSegLib.io.dataset_discovery import walk_files
from KneeSegLib.io.dicom.files import is_dicomdir, is_zip_archive, list_file_set
from KneeSegLib.io.image_paths import list_image_files

if TYPE_CHECKING:  # The DICOM modules import pydicom, which a batch of other files does not need.
    from KneeSegLib.io.dicom.series import Series

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanInput:
    """A scan that a batch has found.

    Attributes:
        record: Its row of paths.csv, without codes.
        files: Its files. Empty if the path does not exist.
        knee_series: The identities of all usable DICOM series of the same knee that have a UID.
        study_files: The files of the knee's other series that are fused with it.
        echo_path: Where the knee's multi-echo DICOM series is, if it is not known to be at the record's path.
    """

    record: CaseRecord
    files: Sequence[Path] = ()
    knee_series: Sequence[str] = ()
    study_files: Sequence[Path] = ()
    echo_path: str = ""

    @cached_property
    def file_signature(self) -> str:
        return compute_file_signature(self.files)


@dataclass(frozen=True)
class DicomKnee:
    """The series that represents one knee of one study. `scan.record.path` is the series' location."""

    scan: ScanInput
    study: object
    side: str


@dataclass(frozen=True)
class DicomSurvey:
    """What a set of files contains. `image_files` are those of all series, selected or not."""

    knees: list[DicomKnee] = field(default_factory=list)
    image_files: list[Path] = field(default_factory=list)
    unreadable_files: list[Path] = field(default_factory=list)
    has_failed: bool = False


def survey_dicom_files(files: Sequence[Path]) -> DicomSurvey:
    """Find the knees in DICOM files. No content raises an exception: the result then has `has_failed` set."""
    from KneeSegLib.io.dicom.discovery import find_series
    from KneeSegLib.io.dicom.selection import group_by_knee, select_series_per_knee

    unreadable_files: list[Path] = []
    try:
        series_list = find_series(files, unreadable_files)
        knee_by_series = {series: knee for knee in group_by_knee(series_list) for series in knee}
        knees = [
            DicomKnee(_create_scan(series, knee_by_series.get(series, [])), (series.patient, series.study), series.side)
            for series in select_series_per_knee(series_list)
        ]
    except Exception:  # The job that reads these files meets the same exception, and reports it in the case's row.
        logger.debug("The DICOM survey failed.", exc_info=True)
        return DicomSurvey(has_failed=True)
    return DicomSurvey(knees, sorted({file for series in series_list for file in series.files}), unreadable_files)


def _create_scan(best: "Series", knee: "list[Series]") -> ScanInput:
    from KneeSegLib.io.dicom.selection import select_fusable_series

    other_series = select_fusable_series(knee, best)[1:] if knee else []
    return ScanInput(
        record=CaseRecord(str(best.location), best.identity),
        files=best.files,
        knee_series=[series.identity for series in knee if series.uid],
        study_files=[file for series in other_series for file in series.files],
        echo_path=os.path.commonpath([series.location for series in knee or [best]]),
    )


def resolve_record(record: CaseRecord) -> list[ScanInput]:
    """Find the files of a path that has no series chosen. A study of both knees gives a scan for each.

    If the record has a side and the headers state it, only that knee is returned.
    """
    if not record.path:
        return [ScanInput(record, list_input_files(record.labels))]
    path = Path(record.path)
    if not _is_dicom_container(path):
        return [ScanInput(record, _list_file_input(path))]
    files = _list_container_files(path)
    survey = survey_dicom_files(files)
    if len(survey.knees) < 2 or len({knee.study for knee in survey.knees}) > 1:
        # Other files in the directory, such as a viewer's or a report, are not part of the scan.
        study_files = survey.knees[0].scan.study_files if survey.knees else ()
        return [ScanInput(record, survey.image_files + survey.unreadable_files or files, study_files=study_files)]
    stated_knees = [knee for knee in survey.knees if knee.side == record.side]
    side = record.side if stated_knees else ""
    return [
        replace(knee.scan, record=replace(record, series=knee.scan.record.series, side=side))
        for knee in stated_knees or survey.knees
    ]


def locate_scan(record: CaseRecord) -> ScanInput:
    """Find the files of a registered case."""
    if not record.series:
        return ScanInput(record, [file for scan in resolve_record(record) for file in scan.files])
    from KneeSegLib.io.dicom.discovery import find_series

    series_list = find_series(_list_container_files(Path(record.path)), unreadable_files=[])
    return ScanInput(record, next((series.files for series in series_list if series.matches(record.series)), []))


def list_input_files(path: str) -> list[Path]:
    """Return the files of an image, a directory, a DICOMDIR or an archive. There are none if it does not exist."""
    return _list_container_files(Path(path)) if _is_dicom_container(Path(path)) else _list_file_input(Path(path))


def _is_dicom_container(path: Path) -> bool:
    return os.path.isdir(path) or (os.path.isfile(path) and (is_zip_archive(path) or is_dicomdir(path)))


def _list_file_input(path: Path) -> list[Path]:
    return [file for file in list_image_files(path) if os.path.isfile(file)] if os.path.isfile(path) else []


def _list_container_files(path: Path) -> list[Path]:
    if os.path.isdir(path):
        return [file for file in walk_files(path) if os.path.isfile(file)]
    if not os.path.isfile(path):
        return []
    try:
        return list_file_set(path) if is_dicomdir(path) else [path]
    except (InputError, OSError):  # The case's job reports the cause.
        return [path]
