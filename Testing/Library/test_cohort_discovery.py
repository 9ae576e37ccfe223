"""Finding, ordering and registering the scans of a batch. Nothing is segmented."""

import cProfile
import os
import pstats
import random
import shutil
import sys
from datetime import date, timedelta

import numpy as np
import pytest
import SimpleITK as sitk
from fixtures.batches import write_list
from fixtures.dicom_datasets import create_dicom_slices, save_dicom

from KneeSegLib import InputError
from KneeSegLib.cohort.batch_directory import BatchDirectory
from KneeSegLib.cohort.case_codes import register_scans
from KneeSegLib.cohort.discovery import discover_scans
from KneeSegLib.cohort.records import CaseRecord, CaseState
from KneeSegLib.cohort.redaction import redact_paths
from KneeSegLib.cohort.scan_inputs import ScanInput
from KneeSegLib.cohort.visits import assign_visit_numbers
from KneeSegLib.io.dicom import selection
from KneeSegLib.training.pairs import find_pairs

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links or POSIX file names")


@pytest.fixture(scope="module")
def image():
    image = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 500, (20, 8, 8), np.int16))
    image.SetSpacing((12, 12, 4))
    return image


def list_relative_paths(source):
    return sorted(os.path.relpath(scan.record.path, source).replace("\\", "/") for scan in discover_scans(source))


def number_visits(visits):
    records = assign_visit_numbers([CaseRecord("", subject="A", visit=visit) for visit in visits])
    return [record.visit_number for record in records]


def register_source(source, directory):
    """Register the scans, store their signatures as a job would, and return their codes."""
    batch_directory, scans = BatchDirectory(directory), discover_scans(source)
    records = register_scans(batch_directory, scans)
    for record, scan in zip(records, scans, strict=True):
        batch_directory.get_case(record.code).write_state(CaseState(file_signature=scan.file_signature))
    return [record.code for record in records]


def test_tree_gives_one_scan_for_each_file_and_dicom_study(image, tmp_path):
    save_dicom(create_dicom_slices(image[:, :, ::2], SeriesNumber=1), tmp_path / "p1" / "thick")
    save_dicom(create_dicom_slices(image, SeriesNumber=2), tmp_path / "p1" / "thin")
    save_dicom(
        create_dicom_slices(image, PatientID="2") + create_dicom_slices(image, PatientID="3", Modality="CT"),
        tmp_path / "mixed",
    )
    for name in ("s1.nii", "s1-labels.nii", "s1.seg.nrrd"):
        sitk.WriteImage(image, tmp_path / name)
    assert list_relative_paths(tmp_path) == ["mixed", "mixed", "p1/thin", "s1.nii"]


def test_tree_lists_archives_pairs_and_unreadable_inputs(image, tmp_path):
    tree = tmp_path / "tree"
    shutil.make_archive(tree / "study", "zip", save_dicom(create_dicom_slices(image), tmp_path / "study"))
    sitk.WriteImage(image, tree / "pair.hdr")
    sitk.WriteImage(image, tree / "detached.mhd")
    (tree / "empty").mkdir()
    for name in ("corrupt.zip", "brain.mgz", "orphan.img", "empty/1.dcm", "empty/2.dcm", "notes.txt", "._pair.hdr"):
        (tree / name).write_text("not an image")
    (tree / "batch.json").write_text('{"format": 1}')
    expected = ["brain.mgz", "corrupt.zip", "detached.mhd", "empty", "orphan.img", "pair.hdr", "study.zip"]
    assert list_relative_paths(tree) == expected


@posix_only
def test_tree_follows_links_and_reports_broken_ones(image, tmp_path):
    tree = tmp_path / "tree"
    tree.mkdir()
    (tree / "linked").symlink_to(save_dicom(create_dicom_slices(image), tmp_path / "outside"))
    (tree / "broken").symlink_to(tmp_path / "unmounted")
    (tree / "cycle").symlink_to(tree)
    (tree / "parent").symlink_to(tmp_path)
    assert list_relative_paths(tree) == ["broken", "linked"]


def test_exception_in_dicom_survey_costs_one_directory(image, tmp_path, monkeypatch):
    def select_or_raise(series_list, select=selection.select_series_per_knee):
        if any(series.patient[0] == "bad" for series in series_list):
            raise ZeroDivisionError
        return select(series_list)

    monkeypatch.setattr(selection, "select_series_per_knee", select_or_raise)
    for name in ("bad", "good"):
        save_dicom(create_dicom_slices(image, PatientID=name), tmp_path / name)
    assert list_relative_paths(tmp_path) == ["bad", "good"]


def test_dicom_directories_archives_and_files_pair_as_visits(image, tmp_path):
    slices = create_dicom_slices(image)  # De-identification can leave all visits with the same UIDs.
    save_dicom(slices, tmp_path / "s01-visit10" / "series")
    shutil.make_archive(tmp_path / "s01-visit3", "zip", save_dicom(slices, tmp_path / "s01-visit2"))
    sitk.WriteImage(image, tmp_path / "s01-visit1.nii")
    visits = {(scan.record.subject, scan.record.visit): scan.record.visit_number for scan in discover_scans(tmp_path)}
    assert visits == {("s01", "1"): 1, ("s01", "2"): 2, ("s01", "3"): 3, ("s01", "10"): 4}


@pytest.mark.parametrize(("sides", "expected"), [([""], 2), (["left"], 1), (["left", "right"], 2)])
def test_listed_study_of_both_knees_gives_a_scan_for_each_requested_knee(image, tmp_path, sides, expected):
    save_dicom(
        create_dicom_slices(image, Laterality="L") + create_dicom_slices(image, Laterality="R"), tmp_path / "study"
    )
    scans = discover_scans(write_list(tmp_path, "path,side", *(f"study,{side}" for side in sides)))
    assert len({scan.record.series for scan in scans}) == len(scans) == expected


def test_stray_files_do_not_change_signature_of_listed_directory(image, tmp_path):
    directory, list_path = (
        save_dicom(create_dicom_slices(image), tmp_path / "scan"),
        write_list(tmp_path, "path", "scan"),
    )
    expected = discover_scans(list_path)[0].file_signature
    for name in (".DS_Store", "Thumbs.db", "report.txt"):
        (directory / name).write_text("stray")
    assert discover_scans(list_path)[0].file_signature == expected


@pytest.mark.parametrize(
    "visits",
    [
        ("0", "1,5", "12"),
        ("-6", "-1", "3"),
        ("1.5", "30.0", "1,200", "1.3E+03"),
        ("1,5", "30", "1 200"),
        ("V00", "v9", "V10"),
        ("visit-1", "Visit 2"),
        ("1 month", "6 months"),
        ("11/2025", "03/2026"),
        ("11.2025", "03.2026"),
        ("2026.9.1", "2026.10.1"),
        ("20251130", "20260201"),
        ("30/11/2025", "01/02/2026"),
        ("30 Nov 2025", "1 Feb 2026"),
        ("2026-01-01 09:00", "2026-01-01T14:30:00"),
    ],
)
def test_visits_with_certain_order_are_sorted(visits):
    assert number_visits(visits[::-1]) == list(range(len(visits), 0, -1))


@pytest.mark.parametrize(
    "visits",
    [
        ("baseline", "6m", "1y"),
        ("6 months before", "1 month before"),
        ("day-7", "day-1"),
        ("Q4 2025", "Q1 2026"),
        ("11/25", "03/26"),
        ("11.25", "03.26"),
        ("15112025", "01022026"),
    ],
)
def test_visits_with_uncertain_order_keep_listed_order(visits):
    assert number_visits(visits) == list(range(1, len(visits) + 1))


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%y", "%B %d, %Y"])
def test_random_dates_are_sorted_chronologically(date_format):
    offsets = random.Random(0).sample(range(3000), 40)
    visits = [(date(2019, 1, 1) + timedelta(offset)).strftime(date_format) for offset in offsets]
    assert number_visits(visits) == [sorted(offsets).index(offset) + 1 for offset in offsets]


@pytest.mark.parametrize(("visits", "cause"), [(("01/02/2026", "02/01/2026"), "day"), (("1,200", "30"), "separator")])
def test_visits_with_ambiguous_order_are_rejected(visits, cause):
    with pytest.raises(InputError, match=f"{visits[0]} and {visits[1]} depends on .*{cause}"):
        number_visits(visits)


@pytest.mark.parametrize(
    "lines",
    [
        ("\ufeffPath;Subject ID;Side;Visit", "a b.nii ; A17 ; L ; 2", ";;;", "Total;;;2"),
        ("Scan", "", "File\tPatientID\tKnee\tTime-point", "a b.nii\tA17\tLeft\t2"),
        ("sep=,", "path,subject,side,visit,notes", '"""a b.nii""",A17,left,2,"x,\ny"', "path,subject,side,visit,notes"),
    ],
)
def test_list_is_read_as_spreadsheets_save_it(tmp_path, lines):
    (scan,) = discover_scans(write_list(tmp_path, *lines))
    assert scan.record == CaseRecord(str(tmp_path / "a b.nii"), subject="A17", side="left", visit="2", visit_number=1)


def test_missing_value_marker_is_not_a_subject(tmp_path):
    list_path = write_list(tmp_path, "image,labels,subject,visit", "a.nii,a-l.nii,N/A,1", "b.nii,b-l.nii,N/A,2")
    assert [scan.record.visit_number for scan in discover_scans(list_path)] == [None, None]
    assert [pair.subject for pair in find_pairs(list_path)[0]] == ["a", "b"]


@pytest.mark.parametrize(
    ("row", "message"),
    [("a.nii,both", "Line 3 .* side 'both'"), (",left", "Line 3 .* no path"), ('"b.nii,left\nc.nii,left', "quote")],
)
def test_invalid_row_is_rejected_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        discover_scans(write_list(tmp_path, "path,side", "z.nii,right", row))


def test_paths_table_round_trips_every_cell(tmp_path):
    records = [CaseRecord("/a, b/trailing \udce9 ", " sagittal", "=A", "left", "-6", "K0001", "S0001", 1)]
    BatchDirectory(tmp_path).write_records(records)
    assert BatchDirectory(tmp_path).read_records() == records


def test_codes_survive_additions_removals_moves_and_conversions(image, tmp_path):
    for index, name in enumerate(("moved", "removed", "converted", "sided")):
        sitk.WriteImage(image + index, tmp_path / f"{name}.nii")
    first_list = write_list(tmp_path, "path", "moved.nii", "removed.nii", "converted.nii", "sided.nii")
    assert register_source(first_list, tmp_path / "batch") == ["K0001", "K0002", "K0003", "K0004"]
    (tmp_path / "moved.nii").rename(tmp_path / "renamed.nii")
    sitk.WriteImage(image + 2, tmp_path / "converted.nii.gz")
    second_list = write_list(tmp_path, "path,side", "new.nii", "sided.nii,R", "converted.nii.gz", "renamed.nii")
    assert register_source(second_list, tmp_path / "batch") == ["K0005", "K0004", "K0003", "K0001"]
    assert len(BatchDirectory(tmp_path / "batch").read_records(include_unlisted=True)) == 5


def test_code_survives_addition_of_better_series(image, tmp_path):
    save_dicom(create_dicom_slices(image[:, :, ::2]), tmp_path / "tree" / "thick")
    register_source(tmp_path / "tree", tmp_path / "batch")
    save_dicom(create_dicom_slices(image, SeriesNumber=2), tmp_path / "tree" / "thin")
    assert register_source(tmp_path / "tree", tmp_path / "batch") == ["K0001"]


def test_registration_work_is_linear(tmp_path):
    def count_calls(case_count):
        directory = BatchDirectory(tmp_path / str(case_count))
        with cProfile.Profile() as profile:
            for first_index in (0, case_count // 2):  # The second run keeps half of the cases, and replaces the others.
                indices = range(first_index, first_index + case_count)
                register_scans(directory, [ScanInput(CaseRecord(f"/{i}.nii", subject=f"s{i}")) for i in indices])
        return pstats.Stats(profile).total_calls

    assert count_calls(1000) < 12 * count_calls(100)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("{scan} cannot be read: it is truncated.", "[see paths.csv] cannot be read: it is truncated."),
        ("{directory} has no series.", "[see paths.csv] has no series."),
        ("Cannot open '{directory}/Doe Jane/IM 1/x.raw'.", "Cannot open '[see paths.csv]'."),
        ("Cannot open /mnt/Jane Doe/x.raw: no such file.", "Cannot open [see paths.csv]: no such file."),
        ("The data of Roe_R.mhd is not in Roe_R.raw.", "The data of [see paths.csv] is not in [see paths.csv].raw."),
        ("No knee was found in 3 mm/slice and/or 1/2 of it.", "No knee was found in 3 mm/slice and/or 1/2 of it."),
    ],
)
def test_redaction_removes_paths_and_names_only(tmp_path, message, expected):
    scan_path = tmp_path / "Jane Doe" / "knee" / "Roe_R.mhd"
    assert redact_paths(message.format(scan=scan_path, directory=scan_path.parents[1]), [str(scan_path)]) == expected


def test_dicom_study_lists_other_series_to_fuse(image, tmp_path):
    save_dicom(create_dicom_slices(image, SeriesNumber=1), tmp_path / "study" / "thin")
    save_dicom(create_dicom_slices(image[:, :, ::2], SeriesNumber=2), tmp_path / "study" / "thick")
    for source in (tmp_path / "study", write_list(tmp_path, "path", "study")):
        (scan,) = discover_scans(source)
        assert {file.parent.name for file in scan.study_files} == {"thick"}


def test_case_keeps_code_when_list_gains_scan_for_its_labels(tmp_path):
    for name in ("a.nrrd", "b.nrrd", "scan.nrrd"):
        (tmp_path / name).write_text(name)
    register_source(write_list(tmp_path, "labels", "a.nrrd", "b.nrrd"), tmp_path / "batch")
    list_path = write_list(tmp_path, "path,labels", "scan.nrrd,b.nrrd", "N/A,a.nrrd")
    assert register_source(list_path, tmp_path / "batch") == ["K0002", "K0001"]
