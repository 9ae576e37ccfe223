"""Bone and joint morphology on real label maps. Shape fits are cached in WORK."""

import pickle
import time
from dataclasses import replace
from functools import cache

import numpy as np
from common import WORK, list_label_paths, main, show

from KneeSegLib.core.structures import AXIS_SUPERIOR, BONE_PAIR_BY_KEY
from KneeSegLib.deformation.label_fitting import fit_labels
from KneeSegLib.geometry.affine import Affine
from KneeSegLib.geometry.orientation import reorient_to_anatomical
from KneeSegLib.geometry.resampling import resample_nearest
from KneeSegLib.io.label_maps import read_labels
from KneeSegLib.models.model import get_bundled_model
from KneeSegLib.morphology.definitions import MEASURES
from KneeSegLib.morphology.measurement import build_bone_meshes, measure_morphology
from KneeSegLib.morphology.reference import SURFACE_SEEDS, get_landmark_bone
from KneeSegLib.morphology.result import Morphology
from KneeSegLib.registration.bone_distance_map import build_bone_distance_map, compute_pair_occupancy
from KneeSegLib.registration.surface_registration import register_surface


def load_label_fit(path, thick_axis=None):
    """Return the cached fit of a label map, optionally sampled at 4 mm along `thick_axis`."""
    cache_path = WORK / f"morphology-{path.name.split('.')[0]}-{thick_axis}.pickle"
    model = get_bundled_model().deformation_model
    if not cache_path.exists():
        image = read_labels(path)
        if thick_axis is not None:
            labels, orientation = reorient_to_anatomical(image)
            spacing = np.where(np.arange(3) == thick_axis, 4.0, labels.grid.spacing)
            image = orientation.to_physical_image(resample_nearest(labels, labels.grid.with_spacing(spacing)))
        label_fit = fit_labels(model, image)
        parts = {key: replace(part, model=None) for key, part in label_fit.fit.part_fits.items()}
        cache_path.write_bytes(pickle.dumps(replace(label_fit, fit=replace(label_fit.fit, part_fits=parts))))
    label_fit = pickle.loads(cache_path.read_bytes())
    parts = {key: replace(part, model=model.part_models[key]) for key, part in label_fit.fit.part_fits.items()}
    return replace(label_fit, fit=replace(label_fit.fit, part_fits=parts))


@cache
def measure_file(path, thick_axis=None):
    """Return the values in registry order, NaN where withheld."""
    return np.array(list(measure_morphology(load_label_fit(path, thick_axis)).values.values()), float)


def show_rms_differences(*comparisons):
    """Print each measure's RMS difference and pair count, for each list of differences."""
    for index, definition in enumerate(MEASURES):
        columns = [np.array(differences)[:, index] for differences in comparisons]
        cells = [f"{np.sqrt(np.nanmean(column**2)):.3f} ({np.isfinite(column).sum()})" for column in columns]
        show(definition.key, *cells)


def show_means():
    """Mean, SD and count over the first visits, and the published range."""
    paths = [path for path in list_label_paths("train") + list_label_paths("test") if "visit1" in path.name]
    for definition, values in zip(MEASURES, np.array([measure_file(path) for path in paths]).T, strict=True):
        published = definition.published_range
        limits = f"{published.minimum} to {published.maximum}" if published else ""
        show(definition.key, np.nanmean(values), np.nanstd(values, ddof=1), np.isfinite(values).sum(), limits, digits=2)


def compare_visits():
    """RMS difference between two visits: training subjects, test subjects, and both."""
    train, test = (
        [
            measure_file(path) - measure_file(path.with_name(path.name.replace("visit2", "visit1")))
            for path in list_label_paths(split)
            if "visit2" in path.name
        ]
        for split in ("train", "test")
    )
    show_rms_differences(train, test, train + test)


def separate_pose_change():
    """RMS difference between two visits: from the bones' change of pose alone, and from the landmarks alone."""
    pose_differences, landmark_differences = [], []
    for path in (path for split in ("train", "test") for path in list_label_paths(split) if "visit2" in path.name):
        paths = path.with_name(path.name.replace("visit2", "visit1")), path
        values = np.array(list(transfer_morphology(*map(load_label_fit, paths)).values.values()), float)
        pose_differences.append(values - measure_file(paths[0]))
        landmark_differences.append(measure_file(path) - values)
    show_rms_differences(pose_differences, landmark_differences)


def transfer_morphology(first, second):
    """Move the landmarks and axes of the fit `first` onto `second`, by rigid registration of each bone's surface."""
    meshes, transforms = build_bone_meshes(first), {}
    morphology = measure_morphology(first, meshes)
    for key, mesh in meshes.items():
        pair, fits = BONE_PAIR_BY_KEY[key], [item.fit.part_fits[key] for item in (first, second)]
        target = build_bone_distance_map(compute_pair_occupancy(second.labels, pair, 1.0), pair)
        center = np.mean(list(SURFACE_SEEDS[key].values()), axis=0)
        centers = [fit.to_scan(center) for fit in fits]
        initial = Affine.from_point_pair(*centers, fits[1].pose.rotation @ fits[0].pose.rotation.T)
        points = mesh.points[np.abs(mesh.points[:, AXIS_SUPERIOR] - centers[0][AXIS_SUPERIOR]) < 25][::10]
        pose = register_surface(points, target, initial, strain=1e-4)[0]
        motion = Affine.from_point_pair(centers[0], pose(centers[0]), pose.rotation)
        transforms[key] = second.orientation.to_lps @ motion @ first.orientation.to_lps.inverse()
    return Morphology(
        {name: transforms[get_landmark_bone(name)](point) for name, point in morphology.landmarks.items()},
        {key: axes @ transforms[key].matrix.T for key, axes in morphology.axes.items()},
    )


def compare_slice_spacings():
    """RMS difference between the test subjects' labels sampled at 4 mm and the fine ones: sagittal, axial, coronal."""
    paths = [path for path in list_label_paths("test") if "visit1" in path.name]
    show_rms_differences(*([measure_file(path, axis) - measure_file(path) for path in paths] for axis in (2, 0, 1)))


def measure_speed():
    """CPU seconds, given the fit and the meshes."""
    label_fit = load_label_fit(list_label_paths("test")[0])
    meshes = build_bone_meshes(label_fit)
    start = time.process_time()
    measure_morphology(label_fit, meshes).to_dict()
    show("measure_morphology", time.process_time() - start)


if __name__ == "__main__":
    main(measure_speed, compare_visits, separate_pose_change, show_means, compare_slice_spacings)
