import numpy as np
import pytest
from fixtures.image_operations import compute_label_dice, mirror_image
from fixtures.phantoms import simulate_case
from scipy import ndimage, signal, stats

import KneeSegLib
from KneeSegLib.core.structures import BONE_PAIRS, FEMUR, PAIRED_STRUCTURES, UNPAIRED_STRUCTURES
from KneeSegLib.forest import filters
from KneeSegLib.forest.features import BONE_DISTANCE_COLUMNS, Features, compute_fitted_features
from KneeSegLib.forest.inference import FOREST_CLASSES, predict_class_probabilities
from KneeSegLib.forest.postprocessing import postprocess_mask
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.geometry.orientation import reorient_to_anatomical
from KneeSegLib.methods.random_forest import fit_global_only
from KneeSegLib.models.model import get_bundled_model
from KneeSegLib.network.runtime import create_session
from KneeSegLib.preprocessing.normalization import preprocess_image
from KneeSegLib.training.forest import (
    PAPER_HYPERPARAMETERS,
    ForestHyperparameters,
    draw_fitted_samples,
    draw_paper_samples,
    train_forest,
)
from KneeSegLib.training.forest_onnx import to_onnx

NOISE = np.random.default_rng(0).normal(size=(40, 40, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def features_and_labels():
    image, labels = simulate_case(1)
    scan = preprocess_image(image)
    return compute_fitted_features(
        scan, fit_global_only(scan, get_bundled_model()), get_bundled_model().deformation_model.flexion_center
    ), reorient_to_anatomical(labels)[0]


@pytest.mark.parametrize(
    "hyperparameters", [PAPER_HYPERPARAMETERS, ForestHyperparameters(tree_count=7, max_leaf_count=40)]
)
def test_onnx_votes_match_scikit_learn(hyperparameters):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 6)).astype(np.float32)
    classes = np.array([0, 2, 3, 6])[np.digitize(rows[:, 0] * rows[:, 1] + rows[:, 2], [-1, 0, 1])]
    forest = train_forest([(rows, classes)], hyperparameters, 0)
    thresholds = np.concatenate([tree.tree_.threshold for tree in forest.estimators_]).astype(np.float32)
    queries = np.vstack([rng.normal(size=(2000, 6)), rng.choice(thresholds, (2000, 6))]).astype(np.float32)
    one_hot = np.eye(len(FOREST_CLASSES))
    expected = np.mean([one_hot[forest.classes_[tree.predict(queries).astype(int)]] for tree in forest.estimators_], 0)
    assert np.allclose(create_session(to_onnx(forest)).run(None, {"features": queries})[0], expected, atol=1e-5)


def test_inference_maps_output_columns_by_class_name():
    grid, rows = Grid.from_center((20, 1, 1), 1.0), np.arange(20, dtype=np.float32)[:, None]
    forest = create_session(to_onnx(train_forest([(rows, (rows[:, 0] >= 10).astype(int))], PAPER_HYPERPARAMETERS, 0)))
    features = Features(grid, np.ones(grid.shape, bool), rows, {})
    probabilities = predict_class_probabilities(forest, ("patella", "fluid", *FOREST_CLASSES[2:]), features)
    assert [FOREST_CLASSES[index] for index in probabilities[:, [0, -1], 0, 0].argmax(axis=0)] == [
        "patella",
        "background",
    ]


def test_median_filter_matches_scipy():
    expected = ndimage.median_filter(NOISE, (3, 3, 1), mode="nearest")
    assert np.array_equal(filters.apply_median_filter(NOISE, 2), expected)


def test_wiener_filter_matches_scipy():
    expected = signal.wiener(NOISE[..., 1])
    assert np.allclose(filters.apply_wiener_filter(NOISE, 2)[1:-1, 1:-1, 1], expected[1:-1, 1:-1], atol=0.08)


def test_image_features_match_scipy_statistics():
    actual = [image[9, 9, 1] for image in filters.compute_image_features(NOISE, 2, (5, 5, 3))[:5]]
    block, square = NOISE[7:12, 7:12].ravel(), NOISE[8:11, 8:11, 1].ravel()
    entropy = stats.entropy(np.histogram(block.clip(-1.99, 1.99), 8, (-2, 2))[0])
    expected = [block.mean(), block.var(), entropy, stats.skew(square), stats.kurtosis(square, fisher=False)]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_hessian_of_quadratic():
    y, x, _ = np.indices((20, 20, 2), np.float32)
    assert [term[9, 9, 0] for term in filters.compute_hessian(y * y + 3 * x * y - 2 * x * x, 2)] == [2, 3, -4]


def test_canny_locates_step_edge():
    step_image = (np.indices((20, 20, 2))[1] > 9.5).astype(np.float32)
    assert set(np.argwhere(filters.detect_canny_edges(step_image, 2))[:, 1]) in ({9}, {10}, {9, 10})


def test_postprocess_mask_fills_holes_and_removes_small_components():
    box = np.zeros((30, 30, 30), bool)
    box[:20, 4:22, 4:22] = True
    mask = box.copy()
    mask[8:11, 11:14, 11:14], mask[23:, 23:, 23:] = False, True
    result = postprocess_mask(mask, 2)
    assert result[9, 12, 12]
    assert result[0, 12, 12]
    assert not (result & ~box).any()
    assert result.sum() > 0.92 * box.sum()


def test_paper_sampling_draws_five_percent_of_each_class():
    grid = Grid.from_center(20, 1.0)
    labels = Volume((grid.get_points()[..., 0] > 5).astype(np.uint8), grid)
    _, classes = draw_paper_samples(Features(grid, None, np.zeros((8000, 1)), {}), labels, np.random.default_rng(0))
    assert np.bincount(classes).tolist() == [300, 100]


def test_unlabeled_structure_is_not_sampled_as_background(features_and_labels):
    features, labels = features_and_labels
    femur_only = Volume(labels.values * (labels.values == FEMUR.bone.label), labels.grid)
    missing_labels = {structure.label for structure in PAIRED_STRUCTURES} - {FEMUR.bone.label}
    rows, classes = draw_fitted_samples(features, femur_only, missing_labels, 5, np.random.default_rng(0))
    assert (classes == 0).sum() > 5000
    assert rows[classes == 0, BONE_DISTANCE_COLUMNS["tibia"]].min() >= 3


def test_unpaired_structures_are_sampled_as_background(features_and_labels):
    features, labels = features_and_labels
    unpaired = np.random.default_rng(0).choice([s.label for s in UNPAIRED_STRUCTURES], labels.grid.shape)
    extended = Volume(np.where(labels.values == 0, unpaired, labels.values), labels.grid)
    expected, actual = (
        draw_fitted_samples(features, v, set(), 5, np.random.default_rng(0))[1] for v in (labels, extended)
    )
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize(("preset", "min_bone_dice", "min_cartilage_dice"), [("dess", 0.93, 0.6), ("t1", 0.85, 0.4)])
def test_bundled_forests_segment_left_knee(preset, min_bone_dice, min_cartilage_dice):
    image, labels = map(mirror_image, simulate_case(0, preset, spacing_mm=0.9))
    result = KneeSegLib.segment(image, method="random-forest")
    assert result.side == "left"
    for bone_pair in BONE_PAIRS:
        assert compute_label_dice(result.labels, labels, bone_pair.bone.label) > min_bone_dice
        assert compute_label_dice(result.labels, labels, bone_pair.cartilage.label) > min_cartilage_dice


def test_knee_is_found_away_from_the_highest_correlation_peak():
    image, labels = map(mirror_image, simulate_case(3, "t1", spacing_mm=0.9))
    result = KneeSegLib.segment(image, method="random-forest")
    assert compute_label_dice(result.labels, labels, BONE_PAIRS[0].bone.label) > 0.9
