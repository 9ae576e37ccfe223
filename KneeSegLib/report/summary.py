"""The text of the report's first page. It compares measures with published ranges, and makes no diagnosis."""

from collections.abc import Mapping
from typing import Any

from KneeSegLib.core.constants import VERDICT_DISPLAY_TEXT
from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.core.structures import STRUCTURE_BY_KEY, select_structures
from KneeSegLib.morphology.definitions import MEASURE_BY_KEY, PublishedRange
from KneeSegLib.morphometry.nomenclature import PLATES
from KneeSegLib.morphometry.tables import TextTable, describe_defects

_KEY_MEASURES = {
    "insall_salvati": "Patellar height (Insall-Salvati ratio)",
    "caton_deschamps": "Patellar height (Caton-Deschamps index)",
    "tt_tg_mm": "Tibial tuberosity to trochlear groove (TT-TG)",
    "patellar_tilt_deg": "Patellar tilt",
    "trochlear_depth_mm": "Trochlear depth",
    "lateral_trochlear_inclination_deg": "Lateral trochlear inclination",
    "medial_tibial_slope_deg": "Medial tibial slope",
    "lateral_tibial_slope_deg": "Lateral tibial slope",
}
EXTRUSION_RANGE = PublishedRange(None, 3, "Svensson et al. 2019, doi:10.1007/s00330-018-5741-3, the usual cutoff")
_SIGNED_VERDICT_TEXT = VERDICT_DISPLAY_TEXT | {"review": "flagged, then reviewed"}


def describe_provenance(metadata: SegmentationMetadata) -> str:
    """Return the overall verdict, slice spacing and edit state. After a sign-off, nothing needs review."""
    summary = metadata.format_summary()
    if metadata.sign_off:
        return summary.replace(VERDICT_DISPLAY_TEXT["review"], _SIGNED_VERDICT_TEXT["review"])
    return summary


def group_verdicts(metadata: SegmentationMetadata) -> dict[str, str]:
    """Return, for the text of each verdict, the structures that have it."""
    verdicts = {s.name: metadata.structure_verdicts[s.key] for s in select_structures(metadata.structure_verdicts)}
    verdicts = verdicts or {"Bone": metadata.bone_verdict, "Cartilage": metadata.cartilage_verdict}
    texts = _SIGNED_VERDICT_TEXT if metadata.sign_off else VERDICT_DISPLAY_TEXT
    return {
        texts[verdict].capitalize(): ", ".join(names).lower()
        for verdict in ("failed", "review", "ok")
        if (names := [name for name in verdicts if verdicts[name] == verdict])
    }


def _compare_with_range(value: float | None, limits: PublishedRange | None, decimal_places: int) -> str:
    if value is None or limits is None:
        return "not measured"
    value = round(value, decimal_places)  # The words must agree with the printed number.
    if limits.minimum is not None and value < limits.minimum:
        return "below the range"
    return "above the range" if limits.maximum is not None and value > limits.maximum else "within the range"


def format_key_measures(measurement: Mapping[str, Any]) -> TextTable:
    """Format the key measures of a measurement's JSON, each with its published range and its place in it."""
    rows = [["Measure", "Value", "Published range", "The value is"]]
    for key, title in _KEY_MEASURES.items():
        definition, value = MEASURE_BY_KEY[key], measurement["morphology"][key]
        comparison = _compare_with_range(value, definition.published_range, 1 if definition.unit else 2)
        rows.append([title, definition.format_value(value), definition.format_range(), comparison])
    for key, values in measurement["menisci"].items():
        value = values["extrusion_mm"]
        cells = ["-" if value is None else f"{value:.1f} mm", f"up to {EXTRUSION_RANGE.maximum:g} mm"]
        rows.append([f"{STRUCTURE_BY_KEY[key].name} extrusion", *cells, _compare_with_range(value, EXTRUSION_RANGE, 1)])
    return rows


def describe_cartilage(measurement: Mapping[str, Any]) -> list[str]:
    """Return sentences on each plate's mean thickness and on the defects, from a measurement's JSON."""
    thicknesses = {name.lower(): measurement["regions"].get(plate, {}).get("ThCtAB") for plate, name in PLATES.items()}
    measured = [f"{name} {thickness:.1f} mm" for name, thickness in thicknesses.items() if thickness is not None]
    sentence = f"Mean cartilage thickness: {', '.join(measured) or 'not measured; the Cartilage section says why'}."
    if measured and (missing_names := [name for name, thickness in thicknesses.items() if thickness is None]):
        sentence += f" Not measured: {', '.join(missing_names)}."
    return [sentence, *describe_defects(measurement)]
