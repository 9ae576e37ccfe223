"""The work of a change job: measure two visits in the same regions, compare their contrast, and map the change."""

from dataclasses import replace

from KneeSegLib.cohort.case_directory import CHANGE_FILE, CHANGE_MAPS_FILE, CHANGE_REPORT_FILE
from KneeSegLib.cohort.case_labels import read_case_labels
from KneeSegLib.cohort.change import VisitPair
from KneeSegLib.cohort.jobs import ChangeJob
from KneeSegLib.cohort.precision import describe_detectable_change
from KneeSegLib.cohort.records import ChangeRecord
from KneeSegLib.cohort.surface_maps import read_maps, write_maps
from KneeSegLib.core.errors import InputError
from KneeSegLib.fusion.contrast import describe_contrast_difference, measure_contrast
from KneeSegLib.io.atomic_write import write_json, write_text
from KneeSegLib.io.label_maps import read_labels
from KneeSegLib.io.scans import read_listed_scan
from KneeSegLib.morphometry.measurement import measure
from KneeSegLib.morphometry.reference_maps import map_thickness_to_reference
from KneeSegLib.report.change import render_change_report


def run_change_job(job: ChangeJob) -> None:
    """Write the follow-up visit's change.json, its maps and its page. Measures that are up to date are kept."""
    pair = job.pair
    record = pair.read_record()
    record = replace(record if record.regions else _measure_change(job), contrast_difference=_compare_contrast(pair))
    write_json(pair.follow_up.path / CHANGE_FILE, record.to_dict())
    change = pair.assess_change()
    differences = {} if change.is_withheld else change.differences
    page = render_change_report(
        baseline_code=pair.baseline.code,
        follow_up_code=pair.follow_up.code,
        remarks=[flag.text for flag in change.flags if flag.code != "unreviewed"],  # A review does not redo the page.
        thickness_changes={region: item for (region, key), item in differences.items() if key == "ThCtAB"},
        maps=read_maps(pair.follow_up.path / CHANGE_MAPS_FILE) if differences else {},
        precision_notice=describe_detectable_change(),
    )
    write_text(pair.follow_up.path / CHANGE_REPORT_FILE, page)


def _measure_change(job: ChangeJob) -> ChangeRecord:
    pair = job.pair
    pair.follow_up.remove_files(CHANGE_REPORT_FILE, CHANGE_MAPS_FILE)
    baseline = read_case_labels(pair.baseline, pair.baseline_record, job.settings, None).require_measurement()
    follow_up_data = read_case_labels(pair.follow_up, pair.follow_up_record, job.settings, None)
    follow_up = measure(follow_up_data.measured_labels, regions_of=baseline)
    before, after = map(map_thickness_to_reference, (baseline, follow_up))
    write_maps(
        pair.follow_up.path / CHANGE_MAPS_FILE, {key: after[key] - before[key] for key in before if key in after}
    )
    return ChangeRecord(job.key, follow_up.regions, baseline.regions)


def _compare_contrast(pair: VisitPair) -> str | None:
    """Describe how the images' contrasts differ; "" if a visit is listed without a scan, None if one is unreadable."""
    visits = (pair.baseline_record, pair.baseline), (pair.follow_up_record, pair.follow_up)
    if not all(record.path for record, _ in visits):
        return ""
    try:
        first, second = (
            (case.state.metadata or {}).get("contrast")
            or measure_contrast(read_listed_scan(record.path, record.series).image, read_labels(case.labels))
            for record, case in visits
        )
    except InputError:
        return None
    return describe_contrast_difference(first, second)
