"""The change of one pair of visits as the tables show it."""

from collections.abc import Iterator
from functools import cache

from KneeSegLib.cohort.change import Change, VisitPair
from KneeSegLib.cohort.measure_rows import (
    WHOLE_LAYER,
    format_time_measure,
    get_region_structures,
    get_structure_verdict,
    select_worst_verdict,
)
from KneeSegLib.cohort.precision import Difference
from KneeSegLib.io.tables import Row
from KneeSegLib.morphometry.nomenclature import COMPARTMENTS, UNITS

LongCells = tuple[object, ...]
_WITHHELD_NOTICE = "So the change is withheld, whatever the review."


def build_wide_row(pair: VisitPair, change: Change, has_values: bool) -> Row:
    """Return the pair's row of change.csv. Without `has_values`, it has only the flags."""
    sentences = [flag.text for flag in change.flags]
    row: Row = {
        "subject": pair.baseline_record.subject_code,
        "side": pair.side,
        "first case": pair.baseline.code,
        "later case": pair.follow_up.code,
        "first visit": str(pair.baseline_record.visit_number),
        "later visit": str(pair.follow_up_record.visit_number),
        "flags": " ".join(sentences if has_values else [*sentences, _WITHHELD_NOTICE]),
    }
    differences = {key: item for key, item in change.differences.items() if key[0] not in COMPARTMENTS}
    for suffix, index in (("change", 0), ("SDC", 1)):
        for (region, measure), difference in differences.items():
            row[f"{region}.{measure} {suffix} ({UNITS[measure]})"] = difference[index] if has_values else None
    return row


def iterate_long_rows(pair: VisitPair, change: Change, has_values: bool) -> Iterator[LongCells]:
    """Yield the pair's cells in the order of CHANGE_COLUMNS. A pair without measures gets one row, for its flags."""
    record, metadata = pair.follow_up_record, [case.state.metadata or {} for case in (pair.baseline, pair.follow_up)]
    identity = record.code, record.subject_code, record.visit_number, pair.side
    flag_codes = ";".join(dict.fromkeys(flag.code for flag in change.flags))
    baseline_cells = pair.baseline.code, pair.baseline_record.visit_number, flag_codes

    @cache
    def get_verdict(structures: tuple[str, ...]) -> str:
        return select_worst_verdict([get_structure_verdict(item, structures) for item in metadata])

    def create_row(region: str, layer: str, measure: str, unit: str, difference: Difference | None) -> LongCells:
        value, limit = difference if difference and has_values else (None, None)
        verdict = get_verdict(get_region_structures(region))
        return *identity, region, layer, measure, value, unit, verdict, limit, change.basis, *baseline_cells

    if not change.differences and not change.time_change:
        yield *identity, "", "", "", None, "", "", None, "", *baseline_cells
    for (region, measure), difference in change.differences.items():
        yield create_row(region, WHOLE_LAYER, measure, UNITS[measure], difference)
    if times := change.time_change:
        for (region, layer), time_difference in times.differences.items():
            yield create_row(region, layer, format_time_measure(times.quantity), "ms", time_difference)
