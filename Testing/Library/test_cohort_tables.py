"""The tables, flags and pages of a batch, from stub results with known values."""

import logging
import tracemalloc

import numpy as np
import pytest
from fixtures.batches import list_files_containing, read_results, read_table, write_list
from fixtures.stub_jobs import SHARED_NOTE, run_stub_job, write_stub_labels
from helpers import require_module

import KneeSegLib
from KneeSegLib.cohort import executors, overview
from KneeSegLib.cohort.change_flags import list_protocol_flags, list_thickness_flags
from KneeSegLib.cohort.group_statistics import GroupStatistics
from KneeSegLib.cohort.planning import group_visits
from KneeSegLib.cohort.records import CaseRecord
from KneeSegLib.morphometry.nomenclature import PLATES

FORMULA = "=1+$x^$<b>"


@pytest.fixture(scope="module", autouse=True)
def use_stub_jobs():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(executors, "run_job_in_subprocess", run_stub_job)
        yield


@pytest.fixture
def skip_overview(monkeypatch):
    monkeypatch.setattr(overview.CohortOverview, "write_files", lambda self, directory: [])


@pytest.fixture(scope="module")
def batch_path(tmp_path_factory, use_stub_jobs):
    """Four knees of 2 mm: two lose 0.1 and 0.3 mm, one loses 1.2 mm, and one changes contrast."""
    directory, lines = tmp_path_factory.mktemp("stubs"), ["Labels,Subject,Visit,Reference,KL grade,Score"]
    follow_ups = [(1.9, {}), (1.7, {}), (0.8, {}), (1.95, {"contrast_difference": "the scans differ in contrast"})]
    for index, (thickness, metadata) in enumerate(follow_ups):
        first = write_stub_labels(
            directory, f"Secret{index}-1.nrrd", 2.0, structure_verdicts={"tibial_cartilage": "ok"}
        )
        second = write_stub_labels(directory, f"Secret{index}-2.nrrd", thickness, **metadata)
        reference = write_stub_labels(directory, f"Secret{index}-reference.nrrd", thickness - 0.1 * index)
        lines += [
            f"{first},Secret{index},1,,{FORMULA if index else 'None'},-1.5",
            f"{second},Secret{index},2,{reference},N/A,2",
        ]
    KneeSegLib.batch(write_list(directory, *lines), directory / "batch", keep_columns=["KL grade", "score"])
    return directory / "batch"


def select_rows(path, **cells):
    return [row for row in read_table(path) if cells.items() <= row.items()]


def create_regions(**thicknesses):
    return {plate: {"ThCtAB": thicknesses.get(plate, thicknesses.get("others", 2.4))} for plate in PLATES}


def test_long_table_starts_with_fixed_columns_and_no_byte_order_mark(batch_path):
    expected = b"case,subject,visit,side,region,layer,measure,value,unit,verdict,review,KL grade,score\r\n"
    assert (batch_path / "measurements.csv").read_bytes().startswith(expected)


def test_long_table_has_compartment_totals_and_structure_verdicts(batch_path):
    rows = select_rows(batch_path / "measurements.csv", case="K0001", measure="ThCtAB")
    cells = {row["region"]: (row["value"], row["unit"], row["verdict"]) for row in rows}
    assert cells["MT"] == ("2.0", "mm", "ok")
    assert cells["cMF"] == ("2.0", "mm", "unchecked")
    assert cells["MFTC"][0] == "4.0"


@require_module("pandas")
def test_pandas_reads_long_tables_without_options(batch_path):
    import pandas as pd

    for name in ("measurements.csv", "change-long.csv"):
        table = pd.read_csv(batch_path / name)
        assert [table[column].dtype.kind for column in ("visit", "value", "score")] == ["i", "f", "f"]
        assert not table.duplicated(["case", "region", "layer", "measure"]).any()


def test_dictionary_describes_every_column_and_code(batch_path):
    entries = {(row["table"], row["column"], row["value"]) for row in read_table(batch_path / "data-dictionary.csv")}
    for name in ("measurements.csv", "change-long.csv", "agreement.csv"):
        rows = read_table(batch_path / name)
        coded_columns = {"region", "layer", "measure", "verdict", "flags"} & rows[0].keys()
        assert {(name, column, "") for column in rows[0]} <= entries
        assert {("all", column, row[column]) for row in rows for column in coded_columns if row[column]} <= entries


def test_kept_text_stays_text_and_numbers_stay_numbers(batch_path):
    rows = read_results(batch_path)
    assert [rows[code]["KL grade"] for code in ("K0001", "K0002", "K0003")] == ["None", "", "'" + FORMULA]
    assert rows["K0001"]["score"] == "-1.5"


def test_only_paths_table_names_labels_references_and_subjects(batch_path):
    assert list_files_containing(batch_path, "Secret") == ["paths.csv"]


def test_change_has_detectable_change_unless_withheld(batch_path):
    rows = select_rows(batch_path / "change-long.csv", region="MT", measure="ThCtAB")
    assert [(row["value"], row["flags"]) for row in rows] == [
        ("-0.1", ""),
        ("-0.3", ""),
        ("", "implausible"),
        ("", "contrast"),
    ]
    assert [float(row["sdc"] or 0) > 0 for row in rows] == [True, True, False, False]


@pytest.mark.parametrize(("times_ms", "expected"), [([10, 20, 30.2], ("3.5", "")), ([10, 30, 50], ("", "echoes"))])
def test_relaxation_time_change_needs_one_protocol(tmp_path, skip_overview, times_ms, expected):
    first = write_stub_labels(tmp_path, "1.nrrd", 2.0, t2_ms=40.0)
    second = write_stub_labels(tmp_path, "2.nrrd", 2.0, t2_ms=43.5, times_ms=times_ms)
    lines = "labels,subject,visit,relaxometry", f"{first},A,1,{first}", f"{second},A,2,{second}"
    KneeSegLib.batch(write_list(tmp_path, *lines), tmp_path / "batch")
    (row,) = select_rows(tmp_path / "batch" / "change-long.csv", region="cMF", layer="deep", measure="T2_mean")
    assert (row["value"], row["flags"]) == expected
    assert (float(row["sdc"] or 0) > 1.96 * 8 * (2 / 100) ** 0.5) == bool(row["value"])


def test_cohort_maps_leave_out_withheld_changes(batch_path):
    with np.load(batch_path / "cohort-maps.npz") as maps:
        assert np.nanmean(maps["change_visit2_tibia"]) == pytest.approx(-0.2, abs=1e-4)
        assert np.nanmean(maps["thickness_visit1_femur"]) == pytest.approx(2.0, abs=1e-4)


def test_plots_include_groups_and_agreement(batch_path):
    names = {path.stem for path in (batch_path / "plots").iterdir()}
    assert {"thickness", "change", "change-by-column-1", "bland-altman"} <= names


def test_agreement_has_bias_and_limits(batch_path):
    (row,) = select_rows(batch_path / "agreement.csv", region="MT", measure="ThCtAB")
    differences = 0.1 * np.arange(4)
    assert row["n"] == "4"
    assert float(row["bias"]) == pytest.approx(differences.mean())
    assert float(row["upper_limit"]) == pytest.approx(differences.mean() + 1.96 * differences.std(ddof=1), abs=1e-4)
    assert 0.8 < float(row["icc"]) < 1


def test_index_shows_subjects_and_states_shared_remark_once(batch_path):
    index = (batch_path / "index.html").read_text(encoding="utf-8")
    assert index.count("<td>S0004</td>") == 2
    assert index.count(SHARED_NOTE) == 1


@pytest.mark.parametrize(
    "follow_up", [{"thickness_mm": 0.8}, {"thickness_mm": 1.9, "protocol": {"EchoTime": 30}}], ids=["loss", "header"]
)
def test_review_does_not_release_withheld_change(tmp_path, skip_overview, follow_up):
    first = write_stub_labels(tmp_path, "1.nrrd", 2.0, protocol={"EchoTime": 5}, verdict="review")
    second = write_stub_labels(tmp_path, "2.nrrd", **follow_up)
    list_path = write_list(tmp_path, "labels,subject,visit", f"{first},A,1", f"{second},A,2")
    KneeSegLib.batch(list_path, tmp_path / "batch")
    worklist = KneeSegLib.Worklist(tmp_path / "batch")
    for case in worklist.cases:
        worklist.record(case, "accepted", "R1")
    (change,) = KneeSegLib.update(tmp_path / "batch").changes
    assert "reviewed" not in change["flags"]
    assert change["MT.ThCtAB change (mm)"] is None
    (change,) = KneeSegLib.update(tmp_path / "batch", include_withheld=True).changes
    assert change["MT.ThCtAB change (mm)"] == pytest.approx(follow_up["thickness_mm"] - 2)


@pytest.mark.parametrize(
    ("thicknesses", "expected"),
    [
        ({"MT": 1.7}, []),
        ({"MT": 1.3}, ["implausible"]),
        ({"others": 1.5}, ["implausible"]),
        ({"MT": 2.7}, ["gain"]),
        ({"MT": 3.7}, ["implausible"]),
        ({"MT": None}, []),
    ],
)
def test_thickness_flags(thicknesses, expected):
    assert [flag.code for flag in list_thickness_flags(create_regions(), create_regions(**thicknesses))] == expected


def test_protocol_flags_do_not_depend_on_visit_order():
    first, second = {"EchoTime": 10.0, "sideways spacing": 0.7}, {"EchoTime": 11.1, "sideways spacing": 0.72}
    assert list_protocol_flags(first, second) == list_protocol_flags(second, first) != []


def test_visits_are_grouped_only_if_knee_is_certain():
    rows = [("A", "", 1), ("A", "", 2), ("B", "", 1), ("B", "", 1), ("B", "", 2), ("C", "left", 1), ("C", "right", 2)]
    records = [
        CaseRecord("scan", side=side, code=str(index), subject_code=subject, visit_number=visit)
        for index, (subject, side, visit) in enumerate(rows)
    ]
    assert group_visits(records) == [["0", "1"]]


def test_group_interval_is_students_t_and_covariate_defines_no_groups():
    statistics = GroupStatistics("thickness", "")
    for age in range(10):
        statistics.add_knee(1, {"age": str(age)}, {"MT": float(age)})
    (plot,) = statistics.iterate_plots()
    assert list(plot.intervals.values()) == [pytest.approx((10, 4.5, 2.2622 * 3.0277 / 10**0.5), abs=1e-3)]


@pytest.mark.parametrize(("column", "message"), [("BMI", "'bmi'"), ("Patient ID", "identifies"), ("value", "tables")])
def test_invalid_kept_column_is_rejected(tmp_path, column, message):
    with pytest.raises(KneeSegLib.InputError, match=message):
        KneeSegLib.batch(
            write_list(tmp_path, "labels,patient id,value", "a,b,c"), tmp_path / "b", keep_columns=[column]
        )


def test_kept_columns_are_announced_and_survive_update(tmp_path, skip_overview, caplog):
    list_path = write_list(tmp_path, "labels,age", write_stub_labels(tmp_path, "1.nrrd", 2.0) + ",61")
    with caplog.at_level(logging.WARNING):
        KneeSegLib.batch(list_path, tmp_path / "batch", keep_columns=["age"])
    assert "leaves the pseudonymized set" in caplog.text
    assert KneeSegLib.update(tmp_path / "batch").rows[0]["age"] == "61"


def test_summary_keeps_no_measures_in_memory(tmp_path, skip_overview, monkeypatch):
    monkeypatch.setattr("KneeSegLib.io.tables._MAX_SPOOL_MEMORY_BYTES", 1)
    peaks = {}
    for count in (4, 20):
        rows = [f"{write_stub_labels(tmp_path, f'{i}.nrrd', 2.0)},{i // 2},{i % 2}" for i in range(count)]
        KneeSegLib.batch(write_list(tmp_path, "labels,subject,visit", *rows), tmp_path / str(count))
        tracemalloc.start()
        KneeSegLib.update(tmp_path / str(count))
        peaks[count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (peaks[20] - peaks[4]) / 16 < 5000  # One row of results.csv takes about 20,000 bytes.
