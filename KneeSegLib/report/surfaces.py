"""Views of the surfaces, drawn as one square for each triangle, which needs no OpenGL."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter
from scipy.spatial.transform import Rotation

from KneeSegLib.core.structures import AXIS_LEFT, AXIS_POSTERIOR, AXIS_SUPERIOR
from KneeSegLib.geometry.grid import Array
from KneeSegLib.geometry.meshes import Mesh

_IMAGE_SIZE = 420
_SPLAT_WIDTH_MM = 1.25  # Leaves no gap between the triangles of a mesh with vertices 1 mm apart.
_LIGHT_DIRECTION = (0.3, -0.92, -0.25)


def render_surfaces(meshes: Sequence[tuple[Mesh, Sequence[float]]], angle: float) -> Image.Image:
    """Render meshes of the anatomical frame with their RGB colors, `angle` degrees from the front about the leg."""
    rotation = Rotation.from_rotvec(angle * np.eye(3)[AXIS_SUPERIOR], degrees=True).as_matrix()
    all_centers, all_colors = [], []
    for mesh, color in meshes:
        rotated = Mesh(mesh.points @ rotation.T, mesh.triangles)
        normals = rotated.compute_area_vectors()
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        is_front_face = normals[:, AXIS_POSTERIOR] < 0
        all_centers.append(sum(rotated.points[corner] for corner in mesh.triangles[is_front_face].T) / 3)
        all_colors.append((0.35 + 0.65 * np.maximum(normals[is_front_face] @ _LIGHT_DIRECTION, 0))[:, None] * color)
    centers = np.concatenate(all_centers)
    order = np.argsort(-centers[:, AXIS_POSTERIOR])
    return _draw_splats(centers[order][:, [AXIS_SUPERIOR, AXIS_LEFT]] * [-1, 1], np.concatenate(all_colors)[order])


def _draw_splats(centers: Array, colors: Array) -> Image.Image:
    """Draw squares in order. `centers` (n, 2) are in mm, increase downward and rightward, and are scaled to fit."""
    ranks = np.zeros((2 * _IMAGE_SIZE, 2 * _IMAGE_SIZE), np.int32)
    if len(centers):
        low, high = centers.min(axis=0), centers.max(axis=0)
        pixels_per_mm = 1.9 * _IMAGE_SIZE / max((high - low).max(), _SPLAT_WIDTH_MM)
        pixels = ((centers - (low + high) / 2) * pixels_per_mm + _IMAGE_SIZE).astype(int)
        np.maximum.at(ranks, tuple(pixels.T), np.arange(1, len(centers) + 1, dtype=np.int32))
        ranks = maximum_filter(ranks, int(np.ceil(_SPLAT_WIDTH_MM * pixels_per_mm)))
    palette = (255 * np.vstack([np.ones(3), colors]).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(palette.take(ranks, axis=0)).reduce(2)
