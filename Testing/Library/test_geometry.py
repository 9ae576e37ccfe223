from itertools import permutations, product

import numpy as np
import pytest
import SimpleITK as sitk
from fixtures.image_operations import get_array, get_geometry, permute_and_flip
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation

from KneeSegLib.geometry.affine import Affine, create_reflection_matrix, create_rotation_matrix
from KneeSegLib.geometry.distance_maps import compute_signed_distance, to_occupancy
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.geometry.interpolation import interpolate_values, interpolate_with_gradient
from KneeSegLib.geometry.label_counts import count_labels
from KneeSegLib.geometry.meshes import extract_isosurface
from KneeSegLib.geometry.morphology import compute_dice, erode_mask, fill_slice_holes
from KneeSegLib.geometry.orientation import ImageOrientation, reorient_to_anatomical
from KneeSegLib.geometry.resampling import create_normalized_smoother, resample_linear, smooth_volume
from KneeSegLib.geometry.separable import apply_matrices
from KneeSegLib.preprocessing.normalization import preprocess_image
from KneeSegLib.preprocessing.orientation_search import AXIS_ROTATIONS


def create_oblique_image(seed):
    rng = np.random.default_rng(seed)
    image = sitk.GetImageFromArray(rng.random((5, 6, 7)))
    image.SetSpacing(rng.uniform(0.3, 3, 3).tolist())
    image.SetOrigin(rng.uniform(-2000, 2000, 3).tolist())
    image.SetDirection(Rotation.from_rotvec(rng.uniform(-0.3, 0.3, 3)).as_matrix().ravel().tolist())
    return image


def create_sphere_distance_map() -> Volume:
    """The exact signed distance to a sphere of radius 10 mm."""
    grid = Grid.from_bounds([-15] * 3, [15] * 3, 0.8)
    return Volume(np.linalg.norm(grid.get_points(), axis=-1) - 10.0, grid)


def create_random_volume(rng) -> Volume:
    return Volume(rng.random((6, 7, 8, 2)), Grid((6, 7, 8), rng.uniform(0.5, 2, 3), rng.normal(0, 5, 3)))


def test_all_48_storage_orders_give_same_anatomical_volume_and_round_trip():
    original = create_oblique_image(0)
    expected, expected_orientation = reorient_to_anatomical(original)
    for order, flips in product(permutations(range(3)), product((0, 1), repeat=3)):
        image = permute_and_flip(original, order, flips)
        volume, orientation = reorient_to_anatomical(image)
        assert np.array_equal(volume.values, expected.values)
        assert np.allclose(orientation.to_lps.matrix, expected_orientation.to_lps.matrix)
        assert np.allclose(orientation.to_lps.translation, expected_orientation.to_lps.translation)
        restored = orientation.to_image(volume.values)
        assert get_geometry(restored) == get_geometry(image)
        assert np.array_equal(get_array(restored), get_array(image))


@pytest.mark.parametrize("seed", range(5))
def test_reorientation_preserves_physical_positions(seed):
    image = permute_and_flip(create_oblique_image(seed), (2, 0, 1), (1, 0, 0))
    volume, orientation = reorient_to_anatomical(image)
    volume, orientation = volume.reorient(*AXIS_ROTATIONS[5 * seed]), orientation.reorient(*AXIS_ROTATIONS[5 * seed])
    to_lps = orientation.to_lps
    point = to_lps.matrix @ (volume.grid.origin + volume.grid.spacing * [1, 2, 3]) + to_lps.translation
    assert image[image.TransformPhysicalPointToIndex(point.tolist())] == volume.values[1, 2, 3]
    assert np.array_equal(get_array(orientation.to_image(volume.values)), get_array(image))


@pytest.mark.parametrize("axis", range(3))
def test_rotation_matrix_matches_scipy(axis):
    assert np.allclose(
        create_rotation_matrix(axis, 25), Rotation.from_rotvec(25 * np.eye(3)[axis], degrees=True).as_matrix()
    )


@pytest.mark.parametrize("is_reflected", [False, True])
def test_affine_rotation_matches_polar_decomposition(is_reflected):
    matrix = create_reflection_matrix(is_reflected) @ (np.eye(3) + np.random.default_rng(0).normal(0, 0.2, (3, 3)))
    assert np.allclose(Affine(matrix).rotation, linalg.polar(matrix)[0])
    assert Affine(matrix).is_reflection == is_reflected


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    volume, indices = create_random_volume(rng), rng.uniform(-2, 9, (500, 3))
    expected = ndimage.map_coordinates(volume.values[..., 1], indices.T, order=1, mode="nearest")
    assert np.allclose(
        interpolate_values(volume, volume.grid.origin + indices * volume.grid.spacing)[:, 1], expected, atol=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    volume = create_random_volume(rng)
    points = volume.grid.origin + (rng.integers(0, 5, (50, 3)) + 0.4) * volume.grid.spacing
    values, gradients = interpolate_with_gradient(volume, points)
    for axis, step in enumerate(0.05 * np.eye(3)):
        assert np.allclose(gradients[..., axis], (interpolate_values(volume, points + step) - values) / 0.05, atol=1e-3)


@pytest.mark.parametrize("spacing", [0.3, 1.0, 2.0, 3.0])
def test_resampling_and_smoothing_preserve_linear_ramp(spacing):
    grid, target = Grid.from_center(40, 1.0), Grid.from_bounds([-6] * 3, [6] * 3, spacing)
    ramp = Volume(grid.get_points() @ [1.0, -2, 0.5], grid)
    for result in (resample_linear(ramp, target), smooth_volume(ramp, 1.5, target)):
        assert np.allclose(result.values, target.get_points() @ [1.0, -2, 0.5], atol=0.01)


@pytest.mark.parametrize("channels", [(), (2,), (3, 2)])
@pytest.mark.parametrize("shapes", [((7, 1, 9), (3, 5, 9)), ((70, 90, 83), (41, 100, 66)), ((9, 40, 50), (99, 70, 81))])
def test_banded_products_match_dense_ones_on_any_thread_count(shapes, channels, monkeypatch):
    rng = np.random.default_rng(0)
    values, matrices = rng.integers(0, 9, (*shapes[0], *channels))[::-1], []
    for old_length, new_length in zip(*shapes, strict=True):
        offsets = np.linspace(0, 1.7 * old_length, new_length)[:, None] - np.arange(old_length)  # The last rows are 0.
        matrices.append(rng.random(offsets.shape) * (np.abs(offsets) < 3))
    results = []
    for thread_count in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        results.append(apply_matrices(values, matrices))
    expected = np.einsum("ai,bj,ck,ijk...->abc...", *matrices, values, optimize=True)
    np.testing.assert_allclose(results[0], expected, rtol=1e-5)
    np.testing.assert_allclose(results[1], results[0], rtol=1e-6)


def test_interpolation_of_many_channels_matches_single_channels():
    rng = np.random.default_rng(0)
    volume, points = Volume(rng.random((4, 5, 6, 20)), Grid.from_center([4, 5, 6], 2)), rng.uniform(-7, 7, (5000, 3))
    expected = np.column_stack([interpolate_values(volume.get_channel(index), points) for index in range(20)])
    np.testing.assert_allclose(interpolate_values(volume, points), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_label_counts_match_bincount(dtype):
    values = np.random.default_rng(0).integers(0, 300, (5, 6, 7)).repeat(3, axis=2).astype(dtype)[:, ::-1]
    np.testing.assert_array_equal(count_labels(values), np.bincount(values.ravel(), minlength=256))


@pytest.mark.parametrize("iteration_count", [1, 2])
def test_erosion_matches_scipy(iteration_count):
    mask = np.random.default_rng(0).random((9, 10, 11)) < 0.96
    expected = ndimage.binary_erosion(mask, iterations=iteration_count)
    np.testing.assert_array_equal(erode_mask(mask, iteration_count), expected)


def test_normalized_smoothing_preserves_constant_up_to_mask_edge():
    grid = Grid.from_center(12, 1.0)
    mask = grid.get_points()[..., 0] > 0
    smoothed = create_normalized_smoother(Volume(mask, grid), 2.0, epsilon=1e-9)(7.0 * mask)
    assert np.allclose(smoothed.values[mask], 7, atol=1e-4)


def test_occupancy_falls_linearly_across_surface():
    distances = np.array([-3.0, -0.5, 0, 0.5, 3])
    assert to_occupancy(distances, 2).tolist() == [1, 0.75, 0.5, 0.25, 0]
    assert to_occupancy(distances, 2, clip=False).tolist() == [2, 0.75, 0.5, 0.25, -1]


def test_dice_of_known_masks():
    assert compute_dice(np.arange(10) < 6, np.arange(10) >= 4) == pytest.approx(1 / 3)
    assert compute_dice(np.zeros(3, bool), np.zeros(3, bool)) == 0


@pytest.mark.parametrize("axis", range(3))
def test_slice_hole_filling_matches_scipy(axis):
    mask = np.random.default_rng(axis).random((9, 10, 11)) < 0.6
    expected = np.stack([ndimage.binary_fill_holes(plane) for plane in np.moveaxis(mask, axis, 0)], axis)
    assert np.array_equal(fill_slice_holes(mask, axis), expected)


def test_signed_distance_of_sphere_has_subvoxel_accuracy():
    expected = create_sphere_distance_map()
    actual = compute_signed_distance(smooth_volume(expected.with_values(expected.values < 0), 0.5))
    surface_distances = interpolate_values(actual, Rotation.random(500, 0).apply([10, 0, 0]))
    assert abs(surface_distances.mean()) < 0.12
    assert surface_distances.std() < 0.2
    assert np.abs(actual.values - expected.values)[np.abs(expected.values) < 5].mean() < 0.25


def test_sphere_mesh_is_closed_with_correct_signed_volume_and_area():
    distances = create_sphere_distance_map()
    mesh = extract_isosurface(distances.with_values(0.5 - distances.values))
    edges = np.sort(mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    assert set(np.unique(edges, axis=0, return_counts=True)[1]) == {2}
    signed_volume = np.sum(mesh.compute_area_vectors() * mesh.points[mesh.triangles[:, 0]]) / 3
    assert signed_volume == pytest.approx(4 / 3 * np.pi * 1000, rel=0.02)
    assert mesh.compute_point_areas().sum() == pytest.approx(4 * np.pi * 100, rel=0.02)


def test_field_of_view_excludes_zero_padding_and_includes_interior_zeros():
    values = np.random.default_rng(0).uniform(1, 2, (40, 40, 40))
    values[:8], values[15:25, 15:25, 15:25] = 0, 0
    scan = preprocess_image(sitk.GetImageFromArray(values))
    assert scan.volume.grid.shape == (32, 40, 40)
    assert scan.contains_points(np.array([[0.0, 0, 0], [-15, 0, 0]])).tolist() == [True, False]


@pytest.mark.parametrize("seed", range(6))
def test_binning_preserves_positions_and_covers_image(seed):
    rng = np.random.default_rng(seed)
    image = sitk.Image(rng.integers(20, 30, 3).tolist(), sitk.sitkFloat32)
    image.SetSpacing(rng.permutation([0.11, 0.17, 0.7]).tolist())
    image.SetDirection((np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)).ravel().tolist())
    orientation, slope = ImageOrientation.from_image(image), rng.normal(size=3)
    binned = orientation.bin_image(orientation.to_image(orientation.grid.get_points() @ slope), 0.4)
    assert np.allclose(np.sort(binned.grid.spacing), [0.33, 0.34, 0.7])
    assert np.allclose((binned.values - binned.grid.get_points() @ slope)[1:-1, 1:-1, 1:-1], 0, atol=1e-4)
    assert np.all(binned.grid.low < orientation.grid.low + 1e-6)
    assert np.all(binned.grid.high > orientation.grid.high - 1e-6)
