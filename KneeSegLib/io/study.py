"""Reading all the scans of one knee at one visit: the series of a DICOM study, or a list of scans."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import SimpleITK as sitk

from KneeSegLib.core.errors import InputError
from KneeSegLib.core.types import PathLike, Spacing
from KneeSegLib.io.scan_ranking import MAX_SERIES_COUNT
from KneeSegLib.io.scans import InputImage, convert_dicom_volume, is_dicom_scan, read_scan, validate_source

if TYPE_CHECKING:
    from KneeSegLib.io.dicom.series import Series

ScanSource: TypeAlias = PathLike | sitk.Image | InputImage
StudySource: TypeAlias = ScanSource | Sequence[ScanSource]


def read_study(
    scan: StudySource,
    *,
    echo: int | None = None,
    series: int | None = None,
    series_number: int | None = None,
    spacing: Spacing | None = None,
) -> list[InputImage]:
    """Read the scans to segment together.

    `echo`, `series`, `series_number` and `spacing` describe one scan, so each of them restricts a DICOM study to one
    series. They are as in `read_scan`.

    Args:
        scan: One scan or DICOM study, or a list of them.
        echo: The echo or volume to use.
        series: The position of a DICOM series in the list of series.
        series_number: The SeriesNumber of a DICOM series.
        spacing: Replaces the header's spacing.

    Returns:
        The scans in input order. A DICOM study contributes each usable series of its knee, the best one first.

    Raises:
        InputError: If a scan is unusable, there are too many, or an argument for one scan is combined with several.
    """
    items = list(scan) if isinstance(scan, Sequence) and not isinstance(scan, str) else [scan]
    _check_scan_count(len(items))
    arguments = {"echo": echo, "series": series, "series_number": series_number, "spacing": spacing}
    selectors = [name for name, value in arguments.items() if value is not None]
    if selectors and len(items) > 1:
        raise InputError(f"`{selectors[0]}` applies to one scan, got {len(items)} scans.")
    sources = []
    for item in items:
        if isinstance(item, InputImage):
            sources.append(item)
        elif selectors or isinstance(item, sitk.Image) or not is_dicom_scan(Path(item)):
            sources.append(read_scan(item, echo=echo, series=series, series_number=series_number, spacing=spacing))
        else:
            sources += _read_dicom_study(item)
    _check_scan_count(len(sources))
    return sources


def read_listed_study(path: str, series: str, files: Sequence[str] = ()) -> list[InputImage]:
    """Read the scans of a case that a batch has listed.

    Args:
        path: As `scan` in `read_study`.
        series: The identity of the knee's best DICOM series under `path`. Empty to select as `read_study` does.
        files: The files of all the knee's series, which saves searching `path`.

    Raises:
        InputError: If the best series is missing or unusable.
    """
    return _read_dicom_study(path, series, files) if series else read_study(path)


def _check_scan_count(count: int) -> None:
    if not 1 <= count <= MAX_SERIES_COUNT:
        raise InputError(f"`scan` must hold 1 to {MAX_SERIES_COUNT} scans of one knee, got {count}.")


def _read_dicom_study(path: PathLike, identity: str = "", files: Sequence[str] = ()) -> list[InputImage]:
    from KneeSegLib.io.dicom.reader import find_study_series, read_series
    from KneeSegLib.io.dicom.selection import describe_series_choice, format_series_list

    def read_source(series: "Series") -> InputImage:
        return validate_source(convert_dicom_volume(read_series(series), path), None)

    (best, *others), series_list = find_study_series(Path(path), identity, [Path(file) for file in files])
    sources, notes = [read_source(best)], []
    for series in others:
        try:
            sources.append(read_source(series))
        except InputError:  # The message may name a file, and notes must not.
            notes.append(f"Series {series.index} was left out, because it cannot be read. Alone, it shows the cause.")
    if len(series_list) > 1:
        # If every series is read, the notes on the fusion say which is the best.
        choice_notes = [describe_series_choice(best, series_list)] if len(sources) < len(series_list) else []
        sources[0].notes[:0] = [*choice_notes, *notes]
        sources[0].series_list.extend(format_series_list(series_list))
    return sources
