"""Pictures of slices in radiological orientation, with outlines, direction marks and measurement lines."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from KneeSegLib.core.structures import AXIS_LEFT, AXIS_POSTERIOR, AXIS_SUPERIOR, STRUCTURES
from KneeSegLib.geometry.grid import Array, Grid, Volume
from KneeSegLib.geometry.resampling import resample_linear, resample_nearest
from KneeSegLib.report.drawing import draw_text
from KneeSegLib.report.series import Series

COMPARISON_COLORS = {"Result": (1.0, 0.15, 0.15), "Reference": (0.1, 0.9, 0.2), "Both": (1.0, 0.9, 0.2)}
_GAMMA = 0.7
_LINE_COLOR, _POINT_COLOR = "#ffd400", "#00e0ff"
_OVERVIEW_WIDTH_MM = 140.0
# From the center of the femoral cartilage, through the condyles, the notch, the joint line and the patella.
_SLICE_OFFSETS_MM = {
    AXIS_SUPERIOR: (28, 18, 8, -2, -16, -27),
    AXIS_POSTERIOR: (-24, -8, 0, 8, 16, 24),
    AXIS_LEFT: (-28, -19, -5, 5, 19, 28),
}


def _find_edges(labels: Array) -> Array:
    padded = np.pad(labels, 1, mode="edge")
    neighbors = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.asarray((labels > 0) & np.logical_or.reduce([labels != neighbor for neighbor in neighbors]))


@dataclass(frozen=True, eq=False)
class SliceView:
    """A square part of the slice of `series` that is perpendicular to `axis` and nearest to `center`.

    Attributes:
        series: The scan and its labels.
        axis: An anatomical axis.
        center: The picture's center, in mm of the series' frame.
        width_mm: The picture's width and height.
        size: The same in pixels.
    """

    series: Series
    axis: int
    center: Array
    width_mm: float
    size: int

    @property
    def index(self) -> int:
        return self.series.find_slice_index(self.axis, self.center[self.axis])

    @property
    def caption(self) -> str:
        return self.series.describe_slice(self.axis, self.index)

    @property
    def _grid(self) -> Grid:
        is_normal = np.arange(3) == self.axis
        position = self.series.orientation.grid.get_axis_coordinates(self.axis)[self.index]
        shape, center = np.where(is_normal, 1, self.size), np.where(is_normal, position, self.center)
        return Grid.from_center(shape, self.width_mm / self.size, center)

    def _get_plane(self, volume: Volume) -> Array:
        return volume.values.squeeze(self.axis)[:: 1 if self.axis == AXIS_SUPERIOR else -1]

    def _sample_labels(self, labels: Volume) -> Array:
        grid = self._grid
        values, region = np.zeros(grid.shape, labels.values.dtype), grid.get_region(labels.grid.low, labels.grid.high)
        values[region] = resample_nearest(labels, grid[region]).values
        return self._get_plane(Volume(values, grid))

    def render_image(self, has_outlines: bool = True) -> Image.Image:
        """Render the slice. Outlines have the structures' colors, or COMPARISON_COLORS if there is a reference."""
        series = self.series
        values = self._get_plane(resample_linear(series.intensities, self._grid, average=False, zero_outside=True))
        gray_values = (255 * np.clip(values / series.white_level, 0, 1) ** _GAMMA).astype(np.uint8)
        pixels = np.repeat(gray_values[..., None], 3, axis=-1)
        if has_outlines:
            labels = self._sample_labels(series.labels)
            edges = _find_edges(labels)
            if series.reference is None:
                palette = np.zeros((256, 3))
                palette[[structure.label for structure in STRUCTURES]] = [structure.color for structure in STRUCTURES]
                pixels[edges] = 255 * palette[labels[edges]]
            else:
                reference_edges = _find_edges(self._sample_labels(series.reference))
                masks = edges, reference_edges, edges & reference_edges
                for mask, color in zip(masks, COMPARISON_COLORS.values(), strict=True):
                    pixels[mask] = 255 * np.array(color)
        image = Image.fromarray(pixels)
        self._draw_directions(image)
        return image

    def _draw_directions(self, image: Image.Image) -> None:
        font_size, margin = max(15, self.size // 27), self.size // 60
        left, right = {1: ("Lat", "Med"), -1: ("Med", "Lat"), 0: ("R", "L")}[self.series.medial_sign]
        if self.axis == AXIS_LEFT:
            left, right = "A", "P"
            draw_text(image, (margin, margin), self.series.get_side_name(self.index), font_size, "lt")
        draw_text(image, (margin, self.size / 2), left, font_size, "lm")
        draw_text(image, (self.size - margin, self.size / 2), right, font_size, "rm")

    def _project_points(self, points: Array) -> Array:
        """Return the pixel coordinates (..., 2) of points (..., 3) of the series' frame."""
        offsets = np.delete(points - self.center, self.axis, axis=-1) * self.size / self.width_mm
        return np.asarray(offsets[..., ::-1] * [1, 1 if self.axis == AXIS_SUPERIOR else -1] + (self.size - 1) / 2)

    def render_lines(self, segments: Array, points: Array) -> Image.Image:
        """Render the slice with `segments` (n, 2, 3) and `points` (m, 3) of the series' frame projected onto it."""
        image = self.render_image(has_outlines=False)
        canvas = ImageDraw.Draw(image)
        for segment in self._project_points(segments):
            canvas.line(segment.ravel().tolist(), _LINE_COLOR, 2)
        for point in self._project_points(points):
            canvas.circle(point.tolist(), 3, _POINT_COLOR)
        return image

    def render_circle(self, radius_mm: float) -> Image.Image:
        """Render the slice with a circle around its center, and no outlines that would hide what lies in it."""
        image = self.render_image(has_outlines=False)
        radius = radius_mm * self.size / self.width_mm
        ImageDraw.Draw(image).circle((self.size / 2, self.size / 2), radius, outline=_LINE_COLOR, width=2)
        return image


def select_overview_slices(series: Series, axis: int, size: int) -> list[SliceView]:
    """Return up to six distinct slices perpendicular to `axis` that show the joint, each `size` pixels wide."""
    grid = series.intensities.grid
    width_mm = min(_OVERVIEW_WIDTH_MM, np.delete(grid.high - grid.low, axis).max())
    slack = np.maximum(grid.high - grid.low - width_mm, 0) / 2
    center = np.clip(series.joint_center, grid.center - slack, grid.center + slack)
    positions = np.clip(
        series.joint_center[axis] + np.array(_SLICE_OFFSETS_MM[axis]), *grid.get_axis_coordinates(axis)[[0, -1]]
    )
    views = (
        SliceView(series, axis, np.where(np.arange(3) == axis, position, center), width_mm, size)
        for position in positions
    )
    return list({view.index: view for view in views}.values())
