"""The report of one knee."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk
from PIL import Image

from KneeSegLib.core.constants import PLANES
from KneeSegLib.core.metadata import SegmentationMetadata
from KneeSegLib.core.structures import AXIS_LEFT, select_structures
from KneeSegLib.core.types import PathLike
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Volume
from KneeSegLib.geometry.meshes import Mesh
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.io.atomic_write import write_text
from KneeSegLib.io.label_provenance import count_structure_voxels
from KneeSegLib.io.scans import InputImage
from KneeSegLib.morphology.definitions import MEASURES
from KneeSegLib.morphometry import nomenclature, tables
from KneeSegLib.morphometry.measurement import Measurement
from KneeSegLib.morphometry.reference_maps import map_thickness_to_reference
from KneeSegLib.preprocessing.normalization import preprocess_image
from KneeSegLib.registration.bone_resampling import transfer_labels
from KneeSegLib.report import summary
from KneeSegLib.report.figures import Figure, render_defect_figures, render_meniscus_figures, render_morphology_figures
from KneeSegLib.report.flat_maps import WITHHELD_COLOR, describe_flat_map, render_flat_map, select_scale_maximum
from KneeSegLib.report.rendering import render_page
from KneeSegLib.report.series import Series, get_series_number, list_image_numbers, reorient_labels
from KneeSegLib.report.slices import COMPARISON_COLORS, SliceView, select_overview_slices
from KneeSegLib.report.surfaces import render_surfaces

if TYPE_CHECKING:
    from KneeSegLib.evaluation.scores import Scores

_VIEW_ANGLES = {"From the front": 0, "From the patient's left": 90, "From behind": 180}
_ACQUIRED_SIZE, _REFORMAT_SIZE, _THUMBNAIL_SIZE = 560, 360, 200


@dataclass(frozen=True, eq=False)
class Report:
    """The content of one knee's report. `case_code` is its only identifier.

    Attributes:
        labels: The labels, on any grid.
        orientation: The orientation of the scan, or of the labels if there is no scan.
        metadata: The labels' provenance, verdict and sign-off.
        scan: The normalized scan, in the frame of `orientation`.
        meshes: By structure key, in LPS.
        measurement: The measurement, or the reason why there is none.
        reference: Labels to outline beside `labels`.
        scores: The scores against `reference`.
        case_code: The code in the title.
        source: The input that `scan` was made from, for its DICOM image numbers.
        further_series: The other fused series, each with its transforms by bone key from the LPS of `labels`.
    """

    labels: sitk.Image
    orientation: ImageOrientation
    metadata: SegmentationMetadata
    scan: Volume | None
    meshes: dict[str, Mesh]
    measurement: Measurement | str
    reference: sitk.Image | None = None
    scores: "Scores | None" = None
    case_code: str = ""
    source: InputImage | None = None
    further_series: Sequence[tuple[InputImage, Mapping[str, Affine]]] = ()

    def save(self, path: PathLike) -> None:
        """Write the report as one HTML file, which prints on A4.

        Raises:
            InputError: If the file cannot be written.
        """
        all_series = [self._main_series, *(self._build_further_series(*item) for item in self.further_series)]
        structure_colors = {s.name: s.color for s in select_structures(count_structure_voxels(self.labels))}
        html = render_page(
            "case.html",
            f"Knee segmentation: {self.case_code}" if self.case_code else "Knee segmentation",
            metadata=self.metadata,
            provenance=summary.describe_provenance(self.metadata),
            verdicts=summary.group_verdicts(self.metadata),
            acquired_slices=[_render_acquired_slices(series) for series in all_series if series.scan],
            reformats=self._render_reformats(all_series),
            outline_colors=structure_colors if self.reference is None else COMPARISON_COLORS,
            surface_views=self._render_surface_views(),
            surface_colors=structure_colors,
            scores=self.scores,
            unmeasured_reason=self.measurement if isinstance(self.measurement, str) else "",
            measures=None if isinstance(self.measurement, str) else _build_measures(self.measurement, all_series),
        )
        write_text(path, html)

    def render_thumbnail(self) -> Image.Image:
        """Render one sagittal slice with outlines, 200 pixels wide and high."""
        return select_overview_slices(self._main_series, AXIS_LEFT, _THUMBNAIL_SIZE)[:2][-1].render_image()

    def _get_medial_sign(self, orientation: ImageOrientation) -> int:
        """Return 1 if medial is toward the left of that frame, -1 if toward its right, and 0 if it is unknown."""
        if isinstance(self.measurement, Measurement) and (axes := list(self.measurement.morphology.axes.values())):
            return int(np.sign(axes[0][2] @ orientation.to_lps.matrix[:, AXIS_LEFT]))
        return {"right": 1, "left": -1, "unknown": 0}[self.metadata.side]

    @cached_property
    def _main_series(self) -> Series:
        orientation, acquisition = self.orientation, self.metadata.acquisition
        spacings = orientation.grid.spacing
        if acquisition:  # The file may have been interpolated from thicker slices.
            spacings = acquisition.spacing[np.abs(acquisition.axes @ orientation.to_lps.matrix).argmax(axis=0)]
        return Series(
            self.scan,
            reorient_labels(self.labels, orientation),
            orientation,
            spacings,
            self._get_medial_sign(orientation),
            None if self.reference is None else reorient_labels(self.reference, orientation),
            list_image_numbers(self.source),
            get_series_number(self.source),
        )

    @cached_property
    def _finest_labels(self) -> sitk.Image:
        """The labels that were measured, if they are finer. On other planes, thick slices would show as steps."""
        if isinstance(self.measurement, str):
            return self.labels
        knee = self.measurement.knee
        is_finer = knee.labels.grid.spacing.max() < max(self.labels.GetSpacing()) - 0.01
        return knee.orientation.to_image(knee.labels.values) if is_finer else self.labels

    def _build_further_series(self, source: InputImage, transforms: Mapping[str, Affine]) -> Series:
        scan = preprocess_image(source.image)
        orientation = scan.orientation
        labels, reference = (
            None if image is None else reorient_labels(transfer_labels(image, transforms, source.image), orientation)
            for image in (self._finest_labels, self.reference)
        )
        assert labels
        return Series(
            scan.volume,
            labels,
            orientation,
            orientation.grid.spacing,
            self._get_medial_sign(orientation),
            reference,
            list_image_numbers(source),
            get_series_number(source),
            transforms,
        )

    def _render_reformats(self, all_series: Sequence[Series]) -> list[Figure]:
        axes = sorted({0, 1, 2} - {series.slice_axis for series in all_series}, reverse=True) if self.scan else []
        return _render_views(
            [view for axis in axes for view in select_overview_slices(all_series[0], axis, _REFORMAT_SIZE)[1::2]]
        )

    def _render_surface_views(self) -> list[Figure]:
        from_lps = self.orientation.to_lps.inverse()
        meshes = [(self.meshes[s.key].apply_transform(from_lps), s.color) for s in select_structures(self.meshes)]
        return [(caption, render_surfaces(meshes, angle)) for caption, angle in _VIEW_ANGLES.items() if meshes]


def _render_views(views: Sequence[SliceView]) -> list[Figure]:
    return [(view.caption, view.render_image()) for view in views]


def _render_acquired_slices(series: Series) -> tuple[str, list[Figure]]:
    axis = series.slice_axis
    heading = f"Acquired {PLANES[axis]} slices, {series.spacings[axis]:.2g} mm apart"
    if series.series_number is not None:
        heading += f" (DICOM series number {series.series_number})"
    return heading, _render_views(select_overview_slices(series, axis, _ACQUIRED_SIZE))


def _build_measures(measurement: Measurement, all_series: Sequence[Series]) -> dict[str, Any]:
    """Return the template's tables, sentences and figures of a measurement."""
    facts, thickness_maps = measurement.facts(), map_thickness_to_reference(measurement)
    max_thickness = select_scale_maximum(list(thickness_maps.values()))
    sources = [definition.citation for definition in MEASURES]
    sources += [definition.published_range.source for definition in MEASURES if definition.published_range]
    return {
        "key_rows": summary.format_key_measures(facts),
        "cartilage_sentences": summary.describe_cartilage(facts),
        "notes": measurement.notes,
        "missing_values": tables.describe_missing_values(facts),
        "morphology_rows": tables.format_morphology_table(facts),
        "morphology_figures": render_morphology_figures(measurement.morphology, all_series),
        "meniscus_rows": tables.format_meniscus_table(facts),
        "meniscus_figures": render_meniscus_figures(measurement, all_series),
        "defect_sentences": tables.describe_defects(facts),
        "defect_rows": tables.format_defect_table(facts),
        "defect_figures": render_defect_figures(measurement, all_series[0]),
        "thickness_maps": [
            (describe_flat_map(key), render_flat_map(key, values, (0, max_thickness)))
            for key, values in thickness_maps.items()
        ],
        "thickness_colors": nomenclature.THICKNESS_COLORS,
        "thickness_ticks": [*(f"{tick:g}" for tick in np.arange(max_thickness)), f"{max_thickness:g} mm"],
        "withheld_color": WITHHELD_COLOR,
        "region_rows": nomenclature.format_region_table(facts["regions"] | facts["compartments"]),
        "measure_titles": nomenclature.MEASURE_TITLES,
        "volume_lines": nomenclature.format_volume_lines(measurement.bones | measurement.soft_tissues),
        "weight_bearing_percent": nomenclature.WEIGHT_BEARING_PERCENT,
        "checked_on": nomenclature.VALIDATION_NOTICE,
        "sources": list(dict.fromkeys(filter(None, [*sources, summary.EXTRUSION_RANGE.source]))),
    }
