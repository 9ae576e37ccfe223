"""Smooth closed triangle meshes, made with VTK."""

from dataclasses import dataclass, field, replace

import numpy as np

from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.grid import Array, Volume


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh."""

    points: Array
    """Shaped (N, 3), in mm."""
    triangles: Array
    """Point indices (M, 3), ordered so that the right-hand rule gives outward normals in the stored coordinates."""
    point_data: dict[str, Array] = field(default_factory=dict)
    """Named scalars, one value per point."""

    def apply_transform(self, transform: Affine) -> "Mesh":
        """Return the transformed mesh, whose normals still point outward after a reflection."""
        points = self.points @ transform.matrix.T + transform.translation
        return replace(
            self, points=points, triangles=self.triangles[:, ::-1] if transform.is_reflection else self.triangles
        )

    def compute_area_vectors(self) -> Array:
        """Return each triangle's outward unit normal times its area in mm², shaped (M, 3)."""
        a, b, c = self.points.take(self.triangles.T, axis=0)
        return np.asarray(np.cross(b - a, c - a) / 2)

    def compute_point_areas(self) -> Array:
        """Return each point's area in mm²: a third of that of every adjacent triangle."""
        thirds = np.repeat(np.linalg.norm(self.compute_area_vectors(), axis=1) / 3, 3)
        return np.bincount(self.triangles.ravel(), thirds, len(self.points))


def extract_isosurface(fraction: Volume, smoothing: float = 0.1, closed: bool = True) -> Mesh | None:
    """Extract the 0.5 isosurface of an occupancy, or return None if there is none.

    Args:
        fraction: The occupancy.
        smoothing: The pass band of VTK's windowed sinc filter. Smaller values smooth more.
        closed: Cap the surface where it meets the grid's border.
    """
    from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkWindowedSincPolyDataFilter

    values = np.pad(fraction.values.astype(np.float32, copy=False), int(closed))
    image = vtkImageData()
    image.SetDimensions(*values.shape[::-1])
    image.SetSpacing(*fraction.grid.spacing[::-1])
    image.SetOrigin(*(fraction.grid.origin - closed * fraction.grid.spacing)[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(values.ravel()))
    extractor = vtkFlyingEdges3D()
    extractor.SetInputData(image)
    extractor.SetValue(0, 0.5001)  # Voxels of exactly 0.5 would give degenerate triangles.
    extractor.ComputeNormalsOff()
    extractor.ComputeScalarsOff()
    extractor.Update()
    if not extractor.GetOutput().GetNumberOfPolys():
        return None
    smoother = vtkWindowedSincPolyDataFilter()
    smoother.SetInputConnection(extractor.GetOutputPort())
    smoother.SetPassBand(smoothing)
    smoother.SetNumberOfIterations(20)
    smoother.NormalizeCoordinatesOn()
    smoother.Update()
    surface = smoother.GetOutput()
    triangles = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return Mesh(vtk_to_numpy(surface.GetPoints().GetData())[:, ::-1].copy(), triangles[:, ::-1].copy())
