"""Network inference, export and training."""

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import require_module

from KneeSegLib.core.constants import SAMPLE_SCAN
from KneeSegLib.core.settings import AutoSettings
from KneeSegLib.geometry.grid import Grid, Volume
from KneeSegLib.methods import auto
from KneeSegLib.models.model import get_bundled_model
from KneeSegLib.network import inference
from KneeSegLib.network.blocks import build_network_input, pack_blocks, unpack_blocks
from KneeSegLib.network.runtime import create_session
from KneeSegLib.preprocessing.normalization import preprocess_image

STAGES = ["coarse", "fine", "unpaired"]


def load_bundled_network(stage):
    """Return the network in PyTorch, and its input for a part of the sample knee."""
    from KneeSegLib.training.network.onnx_conversion import load_onnx_weights
    from KneeSegLib.training.network.unet import UNet

    model, scan = get_bundled_model(), preprocess_image(sitk.ReadImage(SAMPLE_SCAN))
    record = auto.get_network(model, stage)
    network = UNet(record.widths, len(record.classes), record.prior_channels)
    load_onnx_weights(network, model.files[record.file])
    if not record.prior_channels:
        return network, build_network_input(scan.resample_to(Grid.from_center((96, 96, 64), record.spacing)).values)
    inputs = auto.build_fine_input(scan, model, auto.locate_knee(scan, model, AutoSettings()).fit)[0]
    packed = build_network_input(inputs.image.values, inputs.prior)
    return network, np.ascontiguousarray(packed[..., 32:48])


def predict_with_torch(network, packed):
    import torch

    with torch.no_grad():
        logits = network(torch.from_numpy(packed)[None]).reshape(-1, 8, *packed.shape[1:])
    probabilities = np.empty((len(logits), *(2 * size for size in packed.shape[1:])), np.float32)
    unpack_blocks(255 * logits.softmax(dim=0).numpy(), probabilities)
    return probabilities


def test_unpack_blocks_inverts_pack_blocks():
    values = np.random.default_rng(0).random((3, 4, 6, 8))
    unpacked = np.empty_like(values)
    unpack_blocks(pack_blocks(values), unpacked)
    assert pack_blocks(values).shape == (3, 8, 2, 3, 4)
    assert np.array_equal(unpacked, values)


@pytest.mark.parametrize("seed", range(5))
def test_slabs_cover_roi_once_and_skip_most_of_the_rest(seed):
    rng, roi_mask = np.random.default_rng(seed), np.zeros((160, 120, 96), bool)
    for corner in rng.integers(0, [120, 80, 56], (3, 3)):
        roi_mask[tuple(slice(start, start + rng.integers(5, 40)) for start in corner)] = True
    counts = np.zeros(roi_mask.shape, int)
    for own_rows, region in inference.split_into_slabs(roi_mask, 4):
        assert all(size % 4 == 0 for size in roi_mask[region].shape)
        counts[own_rows, *region[1:]] += 1
    assert np.all(counts[roi_mask] == 1)
    assert counts.mean() < 0.5


@require_module("torch")
@pytest.mark.parametrize("stage", STAGES)
def test_quantized_graph_matches_pytorch(stage):
    network, packed = load_bundled_network(stage)
    expected, record = predict_with_torch(network, packed), auto.get_network(get_bundled_model(), stage)
    session = create_session(get_bundled_model().files[record.file])
    probabilities = inference.predict_probabilities(session, packed, len(record.classes), len(record.widths))
    assert np.abs(probabilities - expected).mean() < 0.3
    assert np.mean(probabilities.argmax(axis=0) == expected.argmax(axis=0)) > 0.995


@require_module("torch")
def test_export_round_trips_weights_and_slabs_match_whole_volume(monkeypatch):
    import torch

    from KneeSegLib.training.network.onnx_conversion import load_onnx_weights, to_onnx
    from KneeSegLib.training.network.unet import UNet

    torch.manual_seed(0)
    network, restored = UNet((8, 16), 3), UNet((8, 16), 3)
    network.layers["head"].weight.data.normal_().add_(8 * torch.randn(3, 1, 8).expand(3, 8, 8).reshape(24, 8, 1, 1, 1))
    packed = build_network_input(np.random.default_rng(0).random((128, 16, 16)))
    graph = to_onnx(network, [torch.from_numpy(packed)[None]])
    load_onnx_weights(restored, graph)
    for key, values in network.state_dict().items():
        assert torch.allclose(restored.state_dict()[key], values, atol=float(values.abs().max()) / 100), key
    whole = inference.predict_probabilities(create_session(graph), packed, 3, 2)
    assert np.abs(whole - predict_with_torch(restored, packed)).mean() < 4
    monkeypatch.setattr(inference, "_MAX_SLAB_BLOCKS", 40 * 8 * 8)
    assert len(inference.split_into_slabs(np.ones(packed.shape[1:], bool), 2)) > 1
    assert np.abs(inference.predict_probabilities(create_session(graph), packed, 3, 2) - whole.astype(int)).mean() < 0.1


@require_module("torch")
@pytest.mark.parametrize("stage", STAGES)
def test_bundled_network_has_no_dead_layer(stage):
    network, packed = load_bundled_network(stage)
    predict_with_torch(network.train(), packed)
    for name, mean in network.named_buffers():
        assert (mean != 0).float().mean() > 0.25, name


@require_module("torch")
def test_orthogonalize_brings_singular_values_near_one():
    import torch

    from KneeSegLib.training.network.optimizer import _orthogonalize

    values = torch.linalg.svdvals(_orthogonalize(torch.from_numpy(np.random.default_rng(0).normal(0, 9, (2, 20, 90)))))
    assert values.min() > 0.6
    assert values.max() < 1.25


@require_module("torch")
def test_consistency_term_penalizes_only_disagreement():
    import torch

    from KneeSegLib.training.network.loss import compute_loss

    torch.manual_seed(0)
    target = 255 * torch.nn.functional.one_hot(torch.randint(2, (1, 8, 8, 8, 8))).mT.expand(2, -1, -1, -1, -1, -1)
    different, weights = torch.randn(2, 16, 8, 8, 8), torch.ones(2)

    def compute_penalty(logits):
        return float(compute_loss(logits, target, weights, 1.0)[0] - compute_loss(logits, target, weights)[0])

    assert compute_penalty(different[[0, 0]]) == 0
    assert compute_penalty(different) > 0.1


@require_module("torch")
def test_loss_applies_the_dice_weight_to_false_voxels_of_an_absent_class():
    import torch

    from KneeSegLib.training.network.loss import compute_loss

    target = torch.zeros(1, 8, 8, 8, 2, 8)
    target[..., 0, :] = 255
    correct = torch.cat([torch.full((1, 8, 8, 8, 8), value) for value in (20.0, -20.0)], dim=1)

    def compute_penalty(logits):
        weighted, unweighted = (compute_loss(logits, target, torch.tensor([0, weight]))[0] for weight in (1.0, 0.0))
        return float(weighted - unweighted)

    assert compute_penalty(correct) < 0.001
    assert compute_penalty(-correct) > 0.5


@require_module("torch")
def test_trainer_learns_a_threshold():
    import torch

    from KneeSegLib.training.network.training_loop import Schedule, Trainer
    from KneeSegLib.training.network.unet import UNet

    def draw_batches(rng):
        while True:
            image = rng.random((16, 16, 16), np.float32)
            target = pack_blocks(np.uint8(255) * np.stack([image < 0.5, image >= 0.5])).transpose(2, 3, 4, 0, 1)
            yield torch.from_numpy(build_network_input(image))[None], torch.from_numpy(target)[None]

    torch.manual_seed(0)
    network, batches = UNet((16, 16), 2), draw_batches(np.random.default_rng(0))
    assert list(Trainer(network, [1.0, 1.0]).run_steps(batches, Schedule(130, (2e-2, 0.0))))[-1] == 130
    image = np.random.default_rng(1).random((16, 16, 16), np.float32)
    assert np.mean(predict_with_torch(network, build_network_input(image)).argmax(axis=0) == (image >= 0.5)) > 0.85


@require_module("torch")
def test_fine_tuning_target_merges_menisci_and_keeps_unlabelled_classes():
    from KneeSegLib.training.network.fine_tuning import build_target

    grid = Grid.from_center((1, 1, 4), 1.0)
    labels, predicted = Volume(np.array([[[7, 8, 0, 0]]]), grid), np.zeros((3, 1, 1, 4), np.uint8)
    predicted[1, ..., :3], predicted[2, ..., 3] = 255, 255
    target = build_target(predicted, ("background", "femur", "meniscus"), labels, {7, 8}, grid)
    assert target.argmax(axis=0).ravel().tolist() == [2, 2, 1, 0]
