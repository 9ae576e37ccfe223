"""The reasons to doubt a change between two visits, and those for which the tables withhold it."""

from collections.abc import Mapping
from typing import NamedTuple

from KneeSegLib.cohort.records import CONTRAST_TAGS, RegionMeasures
from KneeSegLib.morphometry.nomenclature import PLATES

FLAG_DESCRIPTIONS = {
    "unmeasured": "A visit is excluded or has no measures, or the sides differ. There is no value.",
    "contrast": "The contrasts differ, by the images or by their DICOM headers. No review clears it.",
    "implausible": "A plate changed by over 1 mm and a third, or all plates by a third. No review clears it.",
    "echoes": "The relaxometry differs in quantity, times or signal model, so its change has no value.",
    "gain": "A plate gained more than 0.2 mm and more than 10 %.",
    "spacing": "The voxel sizes differ by more than 10 %.",
    "uncompared": "A scan was not at its path, so the contrasts of the images were not compared.",
    "unreviewed": "A visit needs review and has not had one.",
}
WITHHOLDING_CODES = ("contrast", "implausible")
_MAX_GAIN_MM, _MAX_GAIN_FRACTION = 0.2, 0.1
_MAX_CHANGE_MM, _MAX_CHANGE_FRACTION = 1.0, 1 / 3
_MIN_PLATE_COUNT_FOR_MEAN = 4
_PROTOCOL_TOLERANCE = 0.1


class Flag(NamedTuple):
    """A key of FLAG_DESCRIPTIONS, and a sentence about one pair of visits."""

    code: str
    text: str


def list_protocol_flags(baseline: Mapping[str, float], follow_up: Mapping[str, float]) -> list[Flag]:
    """Flag the acquisition parameters that differ by more than 10 % of the smaller value."""
    names_by_code: dict[str, list[str]] = {}
    for name, value in baseline.items():
        other_value = follow_up.get(name, value)
        if abs(other_value - value) > _PROTOCOL_TOLERANCE * min(abs(value), abs(other_value)):
            names_by_code.setdefault("contrast" if name in CONTRAST_TAGS else "spacing", []).append(name)
    return [Flag(code, f"The protocols differ in {', '.join(names)}.") for code, names in names_by_code.items()]


def list_thickness_flags(baseline: RegionMeasures, follow_up: RegionMeasures) -> list[Flag]:
    """Flag implausible changes of the plates' mean thickness.

    The limits that withhold a change are the same for loss and gain, so that withholding biases no cohort's mean.
    """
    thicknesses = {
        plate: (before, after)
        for plate in PLATES
        if (before := baseline.get(plate, {}).get("ThCtAB")) is not None
        and (after := follow_up.get(plate, {}).get("ThCtAB")) is not None
    }
    totals = [sum(values) for values in zip(*thicknesses.values(), strict=True)]
    is_knee_implausible = len(thicknesses) >= _MIN_PLATE_COUNT_FOR_MEAN and _exceeds_fraction(*totals)
    plates_by_flag: dict[tuple[str, str], list[str]] = {}
    for plate, (before, after) in thicknesses.items():
        if _exceeds_fraction(before, after) and (is_knee_implausible or abs(after - before) > _MAX_CHANGE_MM):
            plates_by_flag.setdefault(("implausible", "loss" if after < before else "gain"), []).append(plate)
        elif after - before > max(_MAX_GAIN_MM, _MAX_GAIN_FRACTION * before):
            plates_by_flag.setdefault(("gain", "gain"), []).append(plate)
    return [
        Flag(code, f"An implausible {direction} of cartilage in {', '.join(plates)}.")
        for (code, direction), plates in plates_by_flag.items()
    ]


def _exceeds_fraction(before: float, after: float) -> bool:
    return abs(after - before) > _MAX_CHANGE_FRACTION * max(before, after)
