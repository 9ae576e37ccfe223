"""Pair the visits of one knee, and assess the change between them."""

from collections import defaultdict
from dataclasses import dataclass, field

from KneeSegLib.cohort.batch_directory import BatchDirectory
from KneeSegLib.cohort.case_directory import CHANGE_FILE, CaseDirectory
from KneeSegLib.cohort.change_flags import WITHHOLDING_CODES, Flag, list_protocol_flags, list_thickness_flags
from KneeSegLib.cohort.precision import Basis, Difference, compute_detectable_change
from KneeSegLib.cohort.records import CaseRecord, ChangeRecord, RegionMeasures
from KneeSegLib.cohort.relaxation_change import TimeChange, assess_time_change
from KneeSegLib.io.json_files import read_json_object
from KneeSegLib.morphometry.nomenclature import UNITS, compute_compartment_totals


@dataclass(frozen=True)
class Change:
    """The change between two visits.

    Attributes:
        differences: By region or compartment, and measure. It includes those that `is_withheld` applies to.
        basis: How the labels were made, which determines the smallest detectable changes.
        time_change: The change of the relaxation times, if both visits have them.
    """

    flags: list[Flag]
    differences: dict[tuple[str, str], Difference] = field(default_factory=dict)
    basis: Basis = "separate"
    time_change: TimeChange | None = None

    @property
    def is_withheld(self) -> bool:
        return any(flag.code in WITHHOLDING_CODES for flag in self.flags)


@dataclass(frozen=True)
class VisitPair:
    """A knee's first visit and one of its later visits."""

    baseline_record: CaseRecord
    follow_up_record: CaseRecord
    baseline: CaseDirectory
    follow_up: CaseDirectory

    @property
    def key(self) -> str:
        """Identifies the two visits' current labels."""
        return f"{self.baseline.code} {self.baseline.measures_key} {self.follow_up.measures_key}"

    @property
    def side(self) -> str:
        return _get_side(self.baseline_record, self.baseline)

    @property
    def needs_measuring(self) -> bool:
        if self._find_skip_reason():
            return False
        stored = self.read_record()
        return not stored.regions or stored.contrast_difference is None

    def read_record(self) -> ChangeRecord:
        """Read the follow-up's change.json. The record is empty if it is out of date."""
        stored = ChangeRecord.from_dict(read_json_object(self.follow_up.path / CHANGE_FILE))
        return stored if stored.key == self.key else ChangeRecord()

    def assess_change(self) -> Change:
        """Subtract the stored measures, and flag the result."""
        stored = self.read_record()
        if reason := self._find_skip_reason() or stored.error:
            return Change([Flag("unmeasured", reason)])
        if not (baseline_measures := self.baseline.measures) or not stored.regions:
            return Change([Flag("unmeasured", "The labels changed during the run. Update the batch.")])
        baseline_regions = stored.baseline_regions or baseline_measures.regions
        flags = list_protocol_flags(self.baseline.state.protocol, self.follow_up.state.protocol)
        if stored.contrast_difference:
            flags.append(Flag("contrast", f"The visits cannot be compared, because {stored.contrast_difference}."))
        elif stored.contrast_difference is None:
            flags.append(Flag("uncompared", "A scan is not at its path, so the contrasts were not compared."))
        for case in (self.baseline, self.follow_up):
            if case.verdict not in ("ok", "") and not case.review:
                flags.append(Flag("unreviewed", f"{case.code} has not been reviewed."))
        flags += list_thickness_flags(baseline_regions, stored.regions)
        basis = self._get_basis()
        time_change = assess_time_change(self.baseline.relaxometry, self.follow_up.relaxometry)
        if time_change and time_change.protocol_difference:
            flags.append(Flag("echoes", f"The relaxation times differ in their {time_change.protocol_difference}."))
        return Change(flags, _subtract_measures(stored.regions, baseline_regions, basis), basis, time_change)

    def _find_skip_reason(self) -> str:
        for case in (self.baseline, self.follow_up):
            if case.excluded or not ((measures := case.measures) and measures.regions):
                return f"{case.code} is excluded or has no measures."
        if {self.baseline.state.side, self.follow_up.state.side} == {"left", "right"}:
            return "The two visits are of different sides."
        return ""

    def _get_basis(self) -> Basis:
        signatures = {
            case.state.visits_signature if case.state.shares_bones and not case.correction else ""
            for case in (self.baseline, self.follow_up)
        }
        return "joint" if len(signatures) == 1 and all(signatures) else "separate"


def _subtract_measures(
    follow_up: RegionMeasures, baseline: RegionMeasures, basis: Basis
) -> dict[tuple[str, str], Difference]:
    follow_up, baseline = ({**regions, **compute_compartment_totals(regions)} for regions in (follow_up, baseline))
    differences = {}
    for region, baseline_values in baseline.items():
        for measure in UNITS:
            before, after = baseline_values.get(measure), follow_up.get(region, {}).get(measure)
            if before is not None and after is not None:
                detectable_change = compute_detectable_change(region, measure, (before + after) / 2, basis)
                differences[region, measure] = Difference(after - before, detectable_change)
    return differences


def _get_side(record: CaseRecord, case: CaseDirectory) -> str:
    return record.side or case.state.side


def find_visit_pairs(directory: BatchDirectory, records: list[CaseRecord]) -> list[VisitPair]:
    """Pair each knee's first visit with each later one.

    A subject's scans are split by side only if one visit has two of them, so that a wrong side is flagged.
    """
    records_by_subject = defaultdict(list)
    for record in records:
        if record.visit_number:
            records_by_subject[record.subject_code].append(record)
    pairs = []
    for subject_records in records_by_subject.values():
        has_both_knees = len({record.visit_number for record in subject_records}) < len(subject_records)
        records_by_side = defaultdict(list)
        for record in sorted(subject_records, key=lambda record: record.visit_number or 0):
            records_by_side[_get_side(record, directory.get_case(record.code)) if has_both_knees else ""].append(record)
        for baseline, *follow_ups in records_by_side.values():
            pairs += [
                VisitPair(baseline, follow_up, directory.get_case(baseline.code), directory.get_case(follow_up.code))
                for follow_up in follow_ups
                if follow_up.visit_number != baseline.visit_number
            ]
    return pairs
