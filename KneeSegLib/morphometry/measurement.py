"""`measure`: cartilage by region and its defects, menisci, bone and joint morphology, and volumes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from KneeSegLib.core.constants import VERSION
from KneeSegLib.core.errors import InputError
from KneeSegLib.core.structures import BONE_PAIR_BY_KEY, MEDIAL_MENISCUS, RESEARCH_USE, TIBIA, Side
from KneeSegLib.core.threads import map_in_threads, preload_in_background
from KneeSegLib.deformation.label_fitting import LabelFit, fit_labels
from KneeSegLib.geometry.grid import Array
from KneeSegLib.geometry.meshes import Mesh
from KneeSegLib.io.image_metadata import get_header_notes, is_side_ambiguous
from KneeSegLib.io.label_maps import LabelSource, read_label_map
from KneeSegLib.io.label_resampling import resample_labels
from KneeSegLib.io.label_validation import has_merged_menisci
from KneeSegLib.io.scans import check_image_extent
from KneeSegLib.io.segments import LabelMap
from KneeSegLib.models.model import get_bundled_model
from KneeSegLib.morphology.definitions import LANDMARK_NAMES
from KneeSegLib.morphology.result import Morphology
from KneeSegLib.morphometry.bone_surface import BoneSurface, build_bone_surface
from KneeSegLib.morphometry.cartilage import (
    RegionMeasures,
    measure_regions,
)
from KneeSegLib.morphometry.coverage import Coverage, crop_padding
from KneeSegLib.morphometry.menisci import split_menisci
from KneeSegLib.morphometry.meniscus_measures import MeniscusMeasures, measure_menisci
from KneeSegLib.morphometry.nomenclature import (
    PLATES,
    REGIONS,
    THICKNESS_ARRAY_NAME,
    UNITS,
    VALIDATION_NOTICE,
    WEIGHT_BEARING_PERCENT,
    compute_compartment_totals,
)
from KneeSegLib.morphometry.regions import preload_region_maps
from KneeSegLib.morphometry.volumes import StructureVolume, measure_volumes
from KneeSegLib.morphometry.withholding import (
    CONTESTED_REASON,
    describe_thick_slices,
    describe_withheld,
    find_withheld_regions,
)
from KneeSegLib.preprocessing.acquisition import describe_label_acquisition
from KneeSegLib.preprocessing.orientation_search import IDENTITY_PERMUTATION, REORIENTED_NOTE

# Modules that import SciPy are imported late, so that the shape fit need not wait for them.
if TYPE_CHECKING:
    from KneeSegLib.morphometry.defects import DefectSurvey

DRAFT_NOT_MEASURED = "These labels are a draft that failed the checks. A draft is not measured until it is corrected."


@dataclass(frozen=True, eq=False)
class Measurement:
    """The measures of one knee. Morphology, menisci and defects are computed when first needed."""

    side: Side
    regions: dict[str, RegionMeasures]
    bones: dict[str, StructureVolume]
    soft_tissues: dict[str, StructureVolume]
    """Menisci and ligaments, by structure key."""
    notes: list[str]
    bone_surfaces: dict[str, BoneSurface]
    knee: LabelFit
    coverage: Coverage
    edited_landmarks: Mapping[str, ArrayLike]
    """The LPS positions that a person gave to landmarks of `morphology`, by name."""
    is_automatic: bool = False
    """Whether KneeSeg made the labels. Edits do not clear it, because they may be elsewhere in the knee."""

    @cached_property
    def morphology(self) -> Morphology:
        """The landmarks, and the measures of bone and joint morphology."""
        from KneeSegLib.morphology.measurement import measure_morphology

        meshes = {key: surface.mesh for key, surface in self.bone_surfaces.items()}
        morphology = measure_morphology(self.knee, meshes, self.coverage.contains_points)
        for name, position in self.edited_landmarks.items():
            morphology = morphology.move_landmark(name, position)
        return morphology

    @cached_property
    def menisci(self) -> dict[str, MeniscusMeasures]:
        """The measures of each labeled meniscus, by structure key."""
        tibia, tibial_axes = self.bone_surfaces.get(TIBIA.key), self.morphology.axes.get(TIBIA.key)
        return measure_menisci(self.knee.labels, self.soft_tissues, tibia, tibial_axes, self.coverage)

    @cached_property
    def defect_survey(self) -> "DefectSurvey":
        """The cartilage defects in the regions that were measured."""
        from KneeSegLib.morphometry.defects import AUTOMATIC_LABELS_NOTE, survey_defects

        measured_regions = {name for name, values in self.regions.items() if values["ThCtAB"] is not None}
        survey = survey_defects(self.bone_surfaces, measured_regions, self.coverage)
        if self.is_automatic and survey.searched_plates:
            return replace(survey, notes=[AUTOMATIC_LABELS_NOTE, *survey.notes])
        return survey

    def facts(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        map_in_threads(partial(getattr, self), ("menisci", "defect_survey"))
        return {
            "side": self.side,
            "regions": self.regions,
            "compartments": compute_compartment_totals(self.regions),
            "units": UNITS,
            "bones": self.bones,
            "soft_tissues": self.soft_tissues,
            "menisci": {key: measures.to_dict() for key, measures in self.menisci.items()},
            "morphology": self.morphology.to_dict() | {"edited_landmarks": sorted(self.edited_landmarks)},
            **self.defect_survey.to_dict(),
            "weight_bearing_percent": WEIGHT_BEARING_PERCENT,
            "notes": self.notes,
            "checked_on": VALIDATION_NOTICE,
            "version": VERSION,
            "use": RESEARCH_USE,
        }

    def get_thickness_maps(self) -> dict[str, Array]:
        """Return the thickness in mm at each vertex of `bone_surfaces`, with NaN on withheld plates.

        A bone that has no measured plate is left out.
        """
        measured_plates = [plate for plate in PLATES if self.regions.get(plate, {}).get("ThCtAB") is not None]
        thickness_maps = {}
        for key, surface in self.bone_surfaces.items():
            is_measured = np.isin(surface.regions.plate, measured_plates)[surface.region_indices]
            if is_measured.any():
                thickness_maps[key] = np.where(is_measured, surface.mesh.point_data[THICKNESS_ARRAY_NAME], np.nan)
        return thickness_maps

    def add_thickness(self, meshes: dict[str, Mesh]) -> dict[str, Mesh]:
        """Return `meshes`, which are in LPS and by structure key, with the thickness added to the bones."""
        from scipy.spatial import KDTree

        meshes, from_lps = dict(meshes), self.knee.orientation.to_lps.inverse()
        for key, thickness in self.get_thickness_maps().items():
            if key in meshes:
                _, indices = KDTree(self.bone_surfaces[key].mesh.points).query(from_lps(meshes[key].points))
                meshes[key] = replace(meshes[key], point_data={THICKNESS_ARRAY_NAME: thickness[indices]})
        return meshes


def measure(
    labels: LabelSource,
    *,
    side: Side | None = None,
    label_map: Mapping[int, int] | None = None,
    regions_of: Measurement | None = None,
    landmarks: Mapping[str, ArrayLike] | None = None,
) -> Measurement:
    """Measure a knee's cartilage by region, its defects, its menisci, its morphology and its structures' volumes.

    A measure that the data cannot support is None, and a note gives the reason.

    Args:
        labels: A label file or image. The provenance in its header is taken into account.
        side: The knee's side; by default the stored one, or else the one that its shape shows.
        label_map: The registry's label for each of the file's values.
        regions_of: An earlier visit of the same knee, whose regions are used instead of new ones.
        landmarks: LPS positions in mm that replace the automatic and stored ones of `morphology`, by landmark name.

    Raises:
        InputError: If the labels are a draft, or are not a knee in the registry's numbering.
    """
    if side not in (None, "left", "right", "unknown"):
        raise InputError(f"`side` must be left or right, got {side!r}.")
    source = read_label_map(labels, label_map)
    metadata = source.metadata
    if metadata.draft:
        raise InputError(DRAFT_NOT_MEASURED)
    edited_landmarks = {**metadata.landmarks, **(landmarks or {})}
    _check_landmarks(edited_landmarks)
    check_image_extent(source.image)
    model = get_bundled_model().deformation_model
    with preload_in_background(lambda: preload_region_maps(model)):
        acquisition = metadata.acquisition or describe_label_acquisition(source.image)
        image = crop_padding(source.image, acquisition)
        knee = fit_labels(model, image)
    side, side_notes = _resolve_side(source, knee, side)
    notes = side_notes + get_header_notes(source.image) + source.describe_unrecognized()
    if source.has_unsided_meniscus or has_merged_menisci(knee.labels):
        knee = _separate_menisci(knee, notes)
    coverage = Coverage(acquisition, knee.orientation, 0 if metadata.acquisition else metadata.slice_spacing or 0)
    contact_mask = _get_contact_mask(source, image, knee)
    spacing_notes = describe_thick_slices(coverage)
    notes += spacing_notes

    def build_surface(key: str) -> BoneSurface | None:
        baseline = regions_of.bone_surfaces.get(key) if regions_of else None
        return build_bone_surface(knee.labels, BONE_PAIR_BY_KEY[key], knee.fit.part_fits[key], coverage, baseline)

    regions: dict[str, RegionMeasures] = {}
    surfaces = {}
    for key, surface in zip(knee.fit.part_fits, map_in_threads(build_surface, knee.fit.part_fits), strict=True):
        if surface is None:
            continue
        bone_pair, surfaces[key] = BONE_PAIR_BY_KEY[key], surface
        if not (measures := measure_regions(knee.labels, bone_pair, surface)):
            notes.append(f"No {bone_pair.cartilage.name.lower()} is labeled, so its measures are left out.")
            continue
        withheld_regions = find_withheld_regions(knee.labels, bone_pair, surface, coverage, contact_mask)
        if reason := metadata.get_withheld_thickness().get(bone_pair.cartilage.key):
            withheld_regions = {reason: set(measures)}
        for reason, names in withheld_regions.items():
            notes += describe_withheld(reason, names)
        withheld_names = set(measures) if spacing_notes else set().union(*withheld_regions.values())
        regions |= measures | {name: dict.fromkeys(UNITS) for name in withheld_names}
    volumes = measure_volumes(knee.labels, coverage, contact_mask)
    if contested_names := [structure.name.lower() for structure in volumes if volumes[structure]["volume_mm3"] is None]:
        notes.append(f"Volumes withheld, because {CONTESTED_REASON}: {', '.join(contested_names)}.")
    return Measurement(
        side=side,
        regions={name: regions[name] for name in REGIONS if name in regions},
        bones={structure.key: volume for structure, volume in volumes.items() if structure.is_bone},
        soft_tissues={structure.key: volume for structure, volume in volumes.items() if not structure.is_bone},
        notes=notes,
        bone_surfaces=surfaces,
        knee=knee,
        coverage=coverage,
        edited_landmarks=edited_landmarks,
        is_automatic=metadata.made_by_kneeseg,
    )


def _check_landmarks(landmarks: Mapping[str, ArrayLike]) -> None:
    for name, position in landmarks.items():
        if name not in LANDMARK_NAMES:
            raise InputError(f"`landmarks` must name one of {', '.join(sorted(LANDMARK_NAMES))}, got {name!r}.")
        point = np.asarray(position)
        if point.shape != (3,) or point.dtype.kind not in "iuf" or not np.isfinite(point).all():
            raise InputError(f"`landmarks` must give {name} three finite LPS coordinates, got {position!r}.")


def _resolve_side(source: LabelMap, knee: LabelFit, requested_side: Side | None) -> tuple[Side, list[str]]:
    detected_side = "unknown" if is_side_ambiguous(source.image) else knee.side
    # If segmenting could not settle the side, the labels' shape cannot settle it either.
    has_stored_side = source.metadata.side != "unknown" or source.metadata.made_by_kneeseg
    side = requested_side or (source.metadata.side if has_stored_side else detected_side)
    notes = [] if knee.axis_permutation == IDENTITY_PERMUTATION else [REORIENTED_NOTE]
    if {side, detected_side} == {"left", "right"}:
        notes.append(f"The knee looks like a {detected_side} one, but was given as {side}. Medial follows its shape.")
    return side, notes


def _separate_menisci(knee: LabelFit, notes: list[str]) -> LabelFit:
    if tibia_fit := knee.fit.part_fits.get(TIBIA.key):
        notes.append("The menisci have one label. They were separated by the tibial plate that they lie on.")
        return replace(knee, labels=split_menisci(knee.labels, tibia_fit))
    notes.append("The menisci have one label and there is no tibia to separate them by, so they are left out.")
    values = knee.labels.values
    return replace(knee, labels=knee.labels.with_values(values * (values != MEDIAL_MENISCUS.label)))


def _get_contact_mask(source: LabelMap, image: sitk.Image, knee: LabelFit) -> Array | None:
    contact_image = source.get_contact_mask()
    if contact_image is None:
        return None
    return np.asarray(
        knee.orientation.to_volume(sitk.GetArrayFromImage(resample_labels(contact_image, image))).values > 0
    )
