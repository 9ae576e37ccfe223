"""One series as the report shows it: its acquired plane, slice numbers, intensity window and medial direction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from KneeSegLib.core.constants import PLANES
from KneeSegLib.core.structures import AXIS_LEFT, FEMUR, STRUCTURES
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Volume
from KneeSegLib.geometry.orientation import ImageOrientation
from KneeSegLib.geometry.resampling import resample_nearest
from KneeSegLib.io.label_resampling import resample_labels
from KneeSegLib.io.scans import InputImage

_MIN_ANISOTROPY = 1.2
_WHITE_QUANTILE = 0.998
_SAMPLE_SPACING_MM = 1.5
_GRAY_BY_TISSUE = {"bone": 0.45, "cartilage": 1.0, "meniscus": 0.75, "ligament": 0.2}


@dataclass(frozen=True, eq=False)
class Series:
    """A scan with its labels, in its own anatomical frame.

    Attributes:
        scan: Normalized intensities. Without them, slices show the labels in gray.
        labels: The labels.
        orientation: The scan's orientation.
        spacings: The acquired spacing along each anatomical axis, in mm.
        medial_sign: 1 if medial is toward AXIS_LEFT, -1 if it is away from it, and 0 if that is unknown.
        reference: Labels to compare with.
        image_numbers: The DICOM image number of each of the file's slices, or none.
        series_number: The DICOM SeriesNumber, by which a viewer lists the series.
        transforms: By bone key, from LPS points of the result to those of this series. A missing one is the identity.
    """

    scan: Volume | None
    labels: Volume
    orientation: ImageOrientation
    spacings: Array
    medial_sign: int = 0
    reference: Volume | None = None
    image_numbers: Sequence[int] = ()
    series_number: int | None = None
    transforms: Mapping[str, Affine] = field(default_factory=dict)

    @property
    def slice_axis(self) -> int:
        """The anatomical axis that is perpendicular to the acquired slices."""
        is_anisotropic = self.spacings.max() > _MIN_ANISOTROPY * np.median(self.spacings)
        return int(self.spacings.argmax()) if is_anisotropic else self.orientation.order.index(0)

    @cached_property
    def intensities(self) -> Volume:
        """The scan, or else a gray level for each label."""
        gray_levels = np.zeros(256, np.float16)
        gray_levels[[s.label for s in STRUCTURES]] = [_GRAY_BY_TISSUE[s.tissue] for s in STRUCTURES]
        return self.scan or self.labels.with_values(gray_levels[self.labels.values])

    @cached_property
    def _coarse_labels(self) -> Volume:
        return resample_nearest(self.labels, self.labels.grid.with_spacing(_SAMPLE_SPACING_MM))

    @cached_property
    def white_level(self) -> float:
        """The intensity that is shown as white. It lies above nearly all marrow, so edema keeps its texture."""
        if self.scan is None:
            return 1.0
        values = resample_nearest(self.scan, self._coarse_labels.grid).values
        samples = values[values > 0], values[self._coarse_labels.values > 0]
        return max([1.0, *(1.05 * float(np.quantile(sample, _WHITE_QUANTILE)) for sample in samples if sample.size)])

    @cached_property
    def joint_center(self) -> Array:
        """The centroid of the femoral cartilage, or else the grid's center."""
        points = self._coarse_labels.grid.get_mask_points(self._coarse_labels.values == FEMUR.cartilage.label)
        return np.asarray(points.mean(axis=0)) if len(points) else self.labels.grid.center

    def transform_points(self, points: Array, bone_key: str) -> Array:
        """Map LPS points (..., 3) of the result that move with the bone `bone_key` into this series' frame."""
        return self.orientation.to_lps.inverse()(self.transforms.get(bone_key, Affine())(points))

    def find_slice_index(self, axis: int, position: float) -> int:
        """Return the index along `axis` of the slice that is nearest to `position` mm."""
        return int(np.abs(self.orientation.grid.get_axis_coordinates(axis) - position).argmin())

    def describe_slice(self, axis: int, index: int) -> str:
        """Return the plane of a slice, its number if it was acquired, and its side if it is sagittal."""
        grid, text = self.orientation.grid, f"{PLANES[axis].title()} reformat"
        if axis == self.slice_axis:
            file_index = index if self.orientation.signs[axis] > 0 else grid.shape[axis] - 1 - index
            text = f"{PLANES[axis].title()} slice {file_index + 1} of {grid.shape[axis]}"
            if self.image_numbers and self.orientation.order[axis] == 0:
                text = f"{PLANES[axis].title()} image {self.image_numbers[file_index]}"
        side = self.get_side_name(index) if axis == AXIS_LEFT else ""
        return f"{text}, {side.lower()}" if side else text

    def get_side_name(self, sagittal_index: int) -> str:
        """Return Medial, Central or Lateral for a sagittal slice, or "" if the medial direction is unknown."""
        offset = self.orientation.grid.get_axis_coordinates(AXIS_LEFT)[sagittal_index] - self.joint_center[AXIS_LEFT]
        if not self.medial_sign:
            return ""
        return "Central" if abs(offset) < 10 else "Medial" if offset * self.medial_sign > 0 else "Lateral"


def reorient_labels(labels: sitk.Image, orientation: ImageOrientation) -> Volume:
    """Resample `labels`, which may lie on any grid, onto the grid of `orientation`."""
    template = orientation.to_image(np.zeros(orientation.grid.shape, np.uint8))
    return orientation.to_volume(sitk.GetArrayFromImage(resample_labels(labels, template)))


def get_series_number(source: InputImage | None) -> int | None:
    """Return the DICOM SeriesNumber of `source`, or None if it has none."""
    if not source or not source.dicom_frames:
        return None
    from KneeSegLib.io.dicom.attributes import Attributes  # pydicom is slow to import

    return Attributes([source.dicom_frames[0].header]).get_integer("SeriesNumber")


def list_image_numbers(source: InputImage | None) -> list[int]:
    """Return each slice's number in a DICOM viewer: the instance's or the frame's. Empty unless they are distinct."""
    if not source or not source.dicom_frames:
        return []
    from KneeSegLib.io.dicom.attributes import Attributes  # pydicom is slow to import

    frames = source.dicom_frames
    instance_numbers = [Attributes([frame.header]).get_integer("InstanceNumber") or 0 for frame in frames]
    candidates = instance_numbers, [frame.index + 1 for frame in frames]
    return next((numbers for numbers in candidates if len(set(numbers)) == len(frames)), [])
