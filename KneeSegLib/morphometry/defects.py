"""The list of a knee's cartilage defects, in the regions where the scan can show them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from KneeSegLib.core.structures import BONE_PAIR_BY_KEY
from KneeSegLib.geometry.grid import Array
from KneeSegLib.morphometry.bone_surface import BoneSurface
from KneeSegLib.morphometry.coverage import Coverage
from KneeSegLib.morphometry.defect_detection import SurfaceSamples, detect_defects
from KneeSegLib.morphometry.nomenclature import PLATES, REGIONS, THICKNESS_ARRAY_NAME

MAX_DEFECT_SLICE_SPACING_MM = 2.0
"""A defect of 6 mm spans three such slices."""
AUTOMATIC_LABELS_NOTE = (
    "Automatic labels can cover a defect, so an empty list does not rule one out. Read the slices for defects."
)
_CELL_SIZE_MM = 1.0


@dataclass(frozen=True, eq=False)
class Defect:
    """One cartilage defect.

    Attributes:
        structure: The cartilage's key.
        region: The plate at `position`.
        subregion: The subregion at `position`, or None if the plate has none.
        is_full_thickness: Whether at least 3 mm2 of its bone is denuded.
        area_mm2: The area, on the bone, that has lost over half of its thickness.
        depth_mm: The thickness that is missing where the least remains.
        position: The point of that part that is nearest to its center, on the bone, in LPS mm.
        normal: The bone's outward unit normal there, in LPS.
    """

    structure: str
    region: str
    subregion: str | None
    is_full_thickness: bool
    area_mm2: float
    depth_mm: float
    position: Array
    normal: Array

    @property
    def diameter_mm(self) -> float:
        """The diameter of a circle of the same area."""
        return float(2 * np.sqrt(self.area_mm2 / np.pi))

    def describe(self) -> str:
        """Return a phrase with the defect's kind, area and region."""
        kind = "Full" if self.is_full_thickness else "Partial"
        region_name = REGIONS[self.subregion or self.region].lower()
        return f"{kind}-thickness cartilage defect of {self.area_mm2:.0f} mm2: {region_name}"

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "structure": self.structure,
            "region": self.region,
            "subregion": self.subregion,
            "full_thickness": self.is_full_thickness,
            "area_mm2": round(self.area_mm2, 1),
            "diameter_mm": round(self.diameter_mm, 1),
            "depth_mm": round(self.depth_mm, 2),
            "lps_mm": self.position.astype(float).round(2).tolist(),
        }


@dataclass(frozen=True, eq=False)
class DefectSurvey:
    """A knee's defects, the plates that were searched in whole or in part, and notes on what was not searched."""

    defects: list[Defect]
    searched_plates: list[str]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the entries of a measurement's JSON."""
        return {
            "defects": [defect.to_dict() for defect in self.defects],
            "defect_search_plates": self.searched_plates,
            "defect_notes": self.notes,
        }


def survey_defects(
    surfaces: Mapping[str, BoneSurface], measured_regions: Collection[str], coverage: Coverage
) -> DefectSurvey:
    """List the defects that the scan can show, full-thickness ones and large ones first.

    Args:
        surfaces: The bones, by key.
        measured_regions: The plates and subregions whose thickness is not withheld. Only they are searched.
        coverage: What was acquired.
    """
    if coverage.slice_spacing > MAX_DEFECT_SLICE_SPACING_MM + 0.01:
        note = (
            f"Cartilage defects were not searched for: the slices are {coverage.slice_spacing:.2g} mm apart, and "
            f"beyond {MAX_DEFECT_SLICE_SPACING_MM:g} mm they cannot show one reliably."
        )
        return DefectSurvey([], [], [note])
    defects = [
        defect
        for key, surface in surfaces.items()
        for defect in _find_bone_defects(key, surface, coverage)
        if (defect.subregion or defect.region) in measured_regions
    ]
    searched_plates = [plate for plate in PLATES if any(plate in (name, name[1:]) for name in measured_regions)]
    notes = []
    if withheld_plates := [plate for plate in PLATES if plate not in measured_regions]:
        notes.append(
            f"Cartilage defects were not searched for where thickness is not measured: {', '.join(withheld_plates)}."
        )
    defects.sort(key=lambda defect: (not defect.is_full_thickness, -defect.area_mm2))
    return DefectSurvey(defects, searched_plates, notes)


def _find_bone_defects(bone_key: str, surface: BoneSurface, coverage: Coverage) -> Iterator[Defect]:
    mesh, regions, to_lps = surface.mesh, surface.regions, coverage.orientation.to_lps
    reference_thickness = (regions.thickness * regions.footprint)[surface.region_indices]
    samples = SurfaceSamples(
        mesh.points,
        _CELL_SIZE_MM,
        surface.subchondral_areas,
        mesh.point_data[THICKNESS_ARRAY_NAME],
        reference_thickness,
    )
    for patch in detect_defects(samples):
        vertex = patch.center_index
        yield Defect(
            structure=BONE_PAIR_BY_KEY[bone_key].cartilage.key,
            region=str(regions.plate[surface.region_indices[vertex]]),
            subregion=str(regions.subregion[surface.region_indices[vertex]]) or None,
            is_full_thickness=patch.is_full_thickness,
            area_mm2=patch.area_mm2,
            depth_mm=patch.depth_mm,
            position=to_lps(mesh.points[vertex]),
            normal=to_lps.matrix @ surface.normals[vertex],
        )
