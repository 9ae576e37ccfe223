"""`batch` and `update`: bring a batch directory up to date, and repeat no work that is finished and unchanged."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from KneeSegLib.cohort.batch_directory import SETTINGS_FILE, BatchDirectory
from KneeSegLib.cohort.case_codes import register_scans
from KneeSegLib.cohort.discovery import discover_scans
from KneeSegLib.cohort.executors import Executor, create_executor
from KneeSegLib.cohort.jobs import CaseJob, MethodChoice
from KneeSegLib.cohort.label_files import record_in_place_edits
from KneeSegLib.cohort.planning import create_case_job, group_visits, plan_update_job
from KneeSegLib.cohort.records import CaseRecord
from KneeSegLib.cohort.scan_inputs import ScanInput
from KneeSegLib.cohort.scheduling import run_case_jobs, run_change_jobs, run_knee_jobs
from KneeSegLib.cohort.settings import BatchSettings, RelaxometrySettings
from KneeSegLib.cohort.summary import Summary, write_summary
from KneeSegLib.core.constants import AUTO
from KneeSegLib.core.errors import InputError
from KneeSegLib.core.progress import Progress, ignore_progress, iterate_with_progress, scale_progress
from KneeSegLib.core.settings import Settings, settings_for
from KneeSegLib.core.types import PathLike
from KneeSegLib.io.outputs import check_output_directory
from KneeSegLib.io.tables import Row
from KneeSegLib.models.model import resolve_model
from KneeSegLib.pipeline.segment import resolve_structure_keys, validate_output_spacing
from KneeSegLib.relaxation.signal_models import DessParameters

logger = logging.getLogger(__name__)
_PLANNING_STAGE = "Checking what has changed"


@dataclass(frozen=True)
class BatchResult:
    """The outcome of `batch` or `update`.

    Attributes:
        summary: The tables as this run wrote them.
        segmented: The codes of the cases that this run tried to segment.
    """

    summary: Summary
    segmented: list[str]

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of results.csv. They take memory only from the first access on."""
        return list(self.summary.rows)

    @cached_property
    def changes(self) -> list[Row]:
        """The rows of change.csv."""
        return list(self.summary.changes)

    @property
    def failed(self) -> list[str]:
        """The codes of the cases that ended in an error, or whose labels are an uncorrected draft."""
        return self.summary.failed


def batch(
    source: PathLike,
    output: PathLike,
    *,
    method: str = AUTO,
    model: PathLike | None = None,
    settings: Settings | None = None,
    labels_only: bool = False,
    scheduler: str | None = None,
    structures: Iterable[str | int] | None = None,
    output_spacing: float | None = None,
    single_series: bool = False,
    separate_visits: bool = False,
    label_map: Mapping[int, int] | None = None,
    keep_columns: Sequence[str] = (),
    include_withheld: bool = False,
    relaxometry: bool = False,
    times: Sequence[float] | None = None,
    quantity: str | None = None,
    dess: DessParameters | None = None,
    progress: Progress = ignore_progress,
) -> BatchResult:
    """Segment and measure a cohort. A scan that fails keeps its row, with the cause.

    Args:
        source: A directory tree of scans, or a CSV list with the columns `path`, `labels` or both, and optionally
            `subject`, `side`, `visit`, `reference` and `relaxometry`.
        output: A new or empty directory, or that of an earlier batch to resume.
        method: The segmentation method.
        model: The path of a model to use instead of the bundled one.
        settings: The method's settings, from `settings_for`.
        labels_only: Omit measures, reports and change.
        scheduler: The address of a Dask scheduler that runs the jobs.
        structures: As in `segment`.
        output_spacing: As in `segment`.
        single_series: Segment the best series of a DICOM study alone, instead of fusing its series.
        separate_visits: Segment each visit alone, instead of a knee's visits on shared bone surfaces.
        label_map: The registry's label for each value of the `labels` and `reference` files that KneeSeg did not make.
        keep_columns: Columns of the list to copy into the tables. They are not pseudonymized.
        include_withheld: Give the numbers of changes that are implausible or between two contrasts.
        relaxometry: Fit the echoes of each case's own scan or study, unless the list has others for it.
        times: As in `relaxometry`, for every case.
        quantity: As in `relaxometry`.
        dess: As in `relaxometry`.
        progress: Receives the fraction done and the stage.

    Raises:
        InputError: An argument or the list is invalid, or another batch is running in `output`.
    """
    method_choice = _choose_method(method, model, settings, structures, output_spacing, single_series)
    kept_columns = (keep_columns,) if isinstance(keep_columns, str) else tuple(keep_columns)
    relaxometry_settings = RelaxometrySettings(tuple(map(float, times)) if times is not None else None, quantity, dess)
    batch_settings = BatchSettings(labels_only, label_map, kept_columns, relaxometry_settings)
    directory = BatchDirectory(Path(output).absolute())
    is_existing_batch = _check_output_directory(directory)
    with ExitStack() as stack:
        # An existing batch is locked at once. A new directory is not created until the source is known to be valid.
        if is_existing_batch:
            stack.enter_context(directory.acquire_lock())
        progress(0, "Finding the scans")
        scans = discover_scans(Path(source), kept_columns)
        scans = list(map(_add_own_echoes, scans)) if relaxometry else scans
        _check_relaxometry(scans, batch_settings)
        executor = stack.enter_context(create_executor(scheduler))
        if not is_existing_batch:
            stack.enter_context(directory.acquire_lock())
        if kept_columns:
            logger.warning(
                "`keep_columns` copies %s into the tables as it is. That leaves the pseudonymized set: check that it "
                "identifies nobody before you share the results.",
                ", ".join(kept_columns),
            )
        directory.write_settings(batch_settings)
        records = register_scans(directory, scans)
        knees = group_visits(records) if method == AUTO and not separate_visits else []
        joint_codes, jobs = {code for knee in knees for code in knee}, {}
        for record, scan in zip(
            iterate_with_progress(records, scale_progress(progress, 0, 0.02), _PLANNING_STAGE), scans, strict=True
        ):
            case = directory.get_case(record.code)
            record_in_place_edits(case)
            if job := create_case_job(case, record, scan, method_choice, batch_settings):
                jobs[record.code] = replace(job, has_other_visits=record.code in joint_codes)
        split = 0.02 + 0.83 * len(joint_codes) / len(records)
        segmented = run_knee_jobs(knees, jobs, executor, scale_progress(progress, 0.02, split))
        segmented |= run_case_jobs(jobs.values(), executor, scale_progress(progress, split, 0.85))
        summary = _summarize_batch(directory, records, executor, include_withheld, progress)
    return BatchResult(summary, [record.code for record in records if record.code in segmented])


def update(output: PathLike, progress: Progress = ignore_progress, *, include_withheld: bool = False) -> BatchResult:
    """Bring a batch's reviews and corrections into its reports and tables, without segmenting.

    Args:
        output: The batch's directory.
        progress: Receives the fraction done and the stage.
        include_withheld: As in `batch`.

    Raises:
        InputError: `output` is not a batch directory, or another batch is running in it.
    """
    directory = BatchDirectory(Path(output).absolute())
    settings = directory.read_settings()
    with directory.acquire_lock(), create_executor(None) as executor:
        records, jobs = directory.read_records(), list[CaseJob]()
        for record in iterate_with_progress(records, scale_progress(progress, 0, 0.02), _PLANNING_STAGE):
            case = directory.get_case(record.code)
            record_in_place_edits(case)
            if job := plan_update_job(case, record, settings):
                jobs.append(job)
        run_case_jobs(jobs, executor, scale_progress(progress, 0.02, 0.85))
        return BatchResult(_summarize_batch(directory, records, executor, include_withheld, progress), [])


def _choose_method(
    method: str,
    model: PathLike | None,
    settings: Settings | None,
    structures: Iterable[str | int] | None,
    output_spacing: float | None,
    single_series: bool,
) -> MethodChoice:
    settings = settings_for(method, **settings.to_dict()) if settings else settings_for(method)
    loaded_model = resolve_model(model)
    loaded_model.get_method_config(method)
    keys = None if structures is None else resolve_structure_keys(structures, loaded_model.get_structure_keys(method))
    validate_output_spacing(output_spacing)
    model_path = os.path.abspath(model) if model else None
    return MethodChoice(method, settings, model_path, loaded_model.fingerprint, keys, output_spacing, single_series)


def _add_own_echoes(scan: ScanInput) -> ScanInput:
    if scan.record.relaxometry or not scan.record.path:
        return scan
    return replace(scan, record=replace(scan.record, relaxometry=(scan.echo_path or scan.record.path,)))


def _check_relaxometry(scans: Sequence[ScanInput], settings: BatchSettings) -> None:
    if settings.relaxometry != RelaxometrySettings() and not any(scan.record.relaxometry for scan in scans):
        raise InputError("`times`, `quantity` and `dess` need `relaxometry`, or a list with a relaxometry column.")


def _check_output_directory(directory: BatchDirectory) -> bool:
    """Return whether the directory holds a batch. Raise InputError if it cannot become one."""
    check_output_directory(directory.path)
    names = os.listdir(directory.path) if directory.path.exists() else []
    if SETTINGS_FILE in names:
        directory.read_settings()
    elif any(not name.startswith(".") for name in names):
        raise InputError(f"{directory.path} holds other files. Give a new folder, or that of an earlier batch.")
    return SETTINGS_FILE in names


def _summarize_batch(
    directory: BatchDirectory, records: list[CaseRecord], executor: Executor, include_withheld: bool, progress: Progress
) -> Summary:
    pairs = run_change_jobs(directory, records, executor, scale_progress(progress, 0.85, 0.97))
    progress(0.97, "Writing the tables")
    summary = write_summary(directory, records, pairs, include_withheld)
    progress(1, "Done")
    return summary
