"""The columns of the long tables, and the data dictionary that describes them and their values."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from KneeSegLib.cohort.batch_directory import AGREEMENT_FILE, LONG_CHANGE_FILE, MEASUREMENTS_FILE
from KneeSegLib.cohort.change_flags import FLAG_DESCRIPTIONS
from KneeSegLib.cohort.precision import describe_detectable_change
from KneeSegLib.core.structures import STRUCTURES
from KneeSegLib.io.tables import open_table
from KneeSegLib.morphometry.nomenclature import COMPARTMENT_NAMES, REGIONS

MEASUREMENT_COLUMNS = {
    "case": "The scan's code. paths.csv has its path.",
    "subject": "The subject's code. Empty if the list names no subject.",
    "visit": "The visit's position among the subject's visits, from 1. paths.csv has its name.",
    "side": "left, right or unknown.",
    "region": "The cartilage region, compartment or structure.",
    "layer": "The part of the cartilage's thickness.",
    "measure": "What was measured.",
    "value": "The number. Empty where it is withheld; the case's remarks in results.csv say why.",
    "unit": "The unit of the value. Empty for a ratio or a count.",
    "verdict": "The automatic verdict on the structure that was measured.",
    "review": "A reader's decision: accepted or corrected. Empty if there is none. Excluded cases have no rows.",
}
CHANGE_COLUMNS = {name: text for name, text in MEASUREMENT_COLUMNS.items() if name != "review"} | {
    "case": "The later visit's scan.",
    "value": "The later visit's value minus the first visit's. Empty where it is withheld.",
    "verdict": "The worse of the two visits' automatic verdicts on the structure.",
    "sdc": "The smallest detectable change, in the unit of the value.",
    "sdc_basis": "joint if the visits were segmented together and neither was corrected, otherwise separate.",
    "baseline_case": "The first visit's scan.",
    "baseline_visit": "The first visit's position.",
    "flags": "The reasons to doubt the change, separated by semicolons. change.csv has them as sentences.",
}
AGREEMENT_COLUMNS = {
    "region": MEASUREMENT_COLUMNS["region"],
    "measure": MEASUREMENT_COLUMNS["measure"],
    "unit": MEASUREMENT_COLUMNS["unit"],
    "n": "The number of cases that have a value.",
    "mean": "The mean over those cases.",
    "sd": "Their standard deviation.",
    "bias": "The mean of the thickness minus the reference's.",
    "lower_limit": "The lower 95 % limit of agreement (Bland and Altman). It needs three cases.",
    "upper_limit": "The upper limit.",
    "icc": "The intraclass correlation: two-way, absolute agreement, single measures. It needs three cases.",
}
RESERVED_COLUMNS = (*MEASUREMENT_COLUMNS, *CHANGE_COLUMNS, "remarks", "reader", "review date", "edited")
"""Headings that a kept column cannot have."""
KEPT_COLUMN_NOTICE = "Copied from the list as it is. It is not pseudonymized, and may identify a patient."
_VALUE_DESCRIPTIONS = {
    "region": {
        **REGIONS,
        **{key: f"{name}: the tibial plus the weight-bearing femoral plate" for key, name in COMPARTMENT_NAMES.items()},
        **{structure.key: structure.name for structure in STRUCTURES},
        "menisci": "Both menisci",
        "morphology": "Bone and joint morphology",
        "defects": "Cartilage defects",
    },
    "layer": {
        "whole": "The whole thickness or structure",
        "deep": "The half next to the bone",
        "superficial": "The half next to the joint",
    },
    "verdict": {
        "ok": "No problem detected",
        "review": "Needs review",
        "failed": "Failed the checks",
        "unchecked": "The labels were listed, not made by KneeSeg",
    },
    "flags": FLAG_DESCRIPTIONS,
}


def write_data_dictionary(path: Path, measures: Mapping[str, tuple[str, str]], kept_columns: Sequence[str]) -> None:
    """Write one row for each column of the long tables, and one for each value that a coded column can have.

    Args:
        path: The output file.
        measures: The unit and the description of each measure that occurs.
        kept_columns: The columns that were copied from the list.
    """
    with open_table(path, ("table", "column", "value", "unit", "description")) as write_row:
        for row in _iterate_entries(measures, kept_columns):
            write_row(row)


def _iterate_entries(measures: Mapping[str, tuple[str, str]], kept_columns: Sequence[str]) -> Iterator[Sequence[str]]:
    kept = dict.fromkeys(kept_columns, KEPT_COLUMN_NOTICE)
    tables = {
        MEASUREMENTS_FILE: MEASUREMENT_COLUMNS | kept,
        LONG_CHANGE_FILE: CHANGE_COLUMNS | {"sdc": f"{CHANGE_COLUMNS['sdc']} {describe_detectable_change()}"} | kept,
        AGREEMENT_FILE: AGREEMENT_COLUMNS,
    }
    for table, columns in tables.items():
        yield from ((table, column, "", "", description) for column, description in columns.items())
    yield from (("all", "measure", measure, *unit_and_text) for measure, unit_and_text in measures.items())
    for column, descriptions in _VALUE_DESCRIPTIONS.items():
        yield from (("all", column, value, "", description) for value, description in descriptions.items())
