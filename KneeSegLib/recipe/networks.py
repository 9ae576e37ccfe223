"""Trains the bundled networks, on simulated scans alone."""

import os
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch

from KneeSegLib.core.progress import Progress
from KneeSegLib.models.manifest import NetworkRecord
from KneeSegLib.simulation.shape_bank import ShapeBank
from KneeSegLib.simulation.tissues.model import CLASS_NAMES
from KneeSegLib.training.network.onnx_conversion import to_onnx
from KneeSegLib.training.network.scan_parameters import BatchLayout
from KneeSegLib.training.network.simulated_batches import simulate_batches
from KneeSegLib.training.network.training_loop import Schedule, Trainer, get_device
from KneeSegLib.training.network.unet import UNet

_CHECKPOINT_INTERVAL = 500
_CALIBRATION_SHAPE, _CALIBRATION_BATCH_COUNT = (96, 96, 96), 12


@dataclass(frozen=True)
class Stage:
    """One run of the optimizer. It starts from the averaged parameters of the stage before."""

    layout: BatchLayout
    schedule: Schedule
    consistency: float = 0.0


@dataclass(frozen=True)
class NetworkRecipe:
    record: NetworkRecord
    class_weights: tuple[float, ...]
    stages: tuple[Stage, ...]

    def complete_layout(self, layout: BatchLayout) -> BatchLayout:
        """Return `layout` with the classes and the prior that the network takes."""
        return replace(layout, has_prior=bool(self.record.prior_channels), class_names=self.record.classes)


_DECAY = (1.5e-3, 1.5e-3, 8e-4, 3e-5)
_COARSE_CLASSES = (*CLASS_NAMES[:7], "fluid", "meniscus", "fibula", "tendon")
_FINE_CLASSES = _COARSE_CLASSES[:9]
RECIPES = {
    "coarse": NetworkRecipe(
        NetworkRecord("coarse.onnx", 1.5, (32, 64, 96, 128), 0, _COARSE_CLASSES),
        (0, 2, 1, 2, 1, 2, 1, 0.2, 0.7, 0.7, 0.2),
        (Stage(BatchLayout((96, 96, 64), 1.5, 2, cut_probability=0.3), Schedule(8800, _DECAY)),),
    ),
    "fine": NetworkRecipe(
        NetworkRecord("fine.onnx", 0.5, (32, 64, 96), 4, _FINE_CLASSES),
        (0, 1, 2, 1, 2, 1, 2, 0.3, 0.5),
        (
            Stage(BatchLayout((72, 72, 64), 0.5, 2, 1, 0.02, "surfaces"), Schedule(38000, _DECAY)),
            Stage(
                BatchLayout((56, 64, 56), 0.5, 1, 2, 0.02, "surfaces"), Schedule(500, (3e-4, 3e-4, 3e-4, 2.5e-4)), 0.25
            ),
        ),
    ),
    "unpaired": NetworkRecipe(
        NetworkRecord("unpaired.onnx", 1.0, (32, 64, 96, 128), 0, CLASS_NAMES),
        (0, 0.7, 1, 0.7, 1, 0.3, 0.3, 2.5, 1.5, 1.5, 1, 0.2, 0.1),
        (
            Stage(BatchLayout((64, 64, 64), 1.0, 2), Schedule(12000, _DECAY)),
            Stage(BatchLayout((64, 64, 80), 1.0, 1, 1, 0.05, "joint"), Schedule(1950, (6e-4, 6e-4, 3e-4, 1e-5))),
        ),
    ),
}
PRIOR_FREE_RECIPE = NetworkRecipe(
    NetworkRecord("fine.onnx", 0.5, (32, 64, 128, 160, 192), 0, CLASS_NAMES),
    (0, 1, 2, 1, 2, 1, 2, 1.2, 0.5, 0.5, 0.5, 0.3, 0.2),
    (
        Stage(BatchLayout((192, 160, 160), 0.5, 4, 1, 0.08), Schedule(20000, (2e-3, 2e-3, 1.8e-3, 1.3e-3))),
        Stage(BatchLayout((224, 192, 192), 0.5, 2, 2), Schedule(10000, (1.4e-3, 1e-3, 5.5e-4, 2.2e-4, 2e-5)), 0.25),
    ),
)
"""One network that sees the whole joint, in place of the fine and the unpaired ones. Training it needs a GPU."""


def scale_step_count(recipe: NetworkRecipe, step_count: int) -> NetworkRecipe:
    """Return `recipe` with its stages scaled to about `step_count` steps in all."""
    factor = step_count / sum(stage.schedule.step_count for stage in recipe.stages)
    schedules = [replace(s.schedule, step_count=max(round(factor * s.schedule.step_count), 1)) for s in recipe.stages]
    stages = (replace(stage, schedule=schedule) for stage, schedule in zip(recipe.stages, schedules, strict=True))
    return replace(recipe, stages=tuple(stages))


def train_network(recipe: NetworkRecipe, bank: ShapeBank, work_directory: Path, progress: Progress) -> bytes:
    """Train on a GPU where there is one, and return the graph. A run resumes from checkpoints in `work_directory`."""
    device, name = get_device(), Path(recipe.record.file).stem
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network = UNet(recipe.record.widths, len(recipe.record.classes), recipe.record.prior_channels).to(device)
    worker_count = min((os.cpu_count() or 1) - 1, 12) if device.type == "cuda" else 0
    for index, stage in enumerate(recipe.stages):
        checkpoint, first_step = work_directory / f"{name}-{index}-{stage.schedule.step_count}.pt", 0
        if checkpoint.exists():
            first_step, state = torch.load(checkpoint, map_location=device, weights_only=True)
            network.load_state_dict(state)
        if first_step == stage.schedule.step_count:
            continue
        average_steps = min(250, 1 + stage.schedule.step_count / 10)
        trainer = Trainer(
            network,
            recipe.class_weights,
            consistency=stage.consistency,
            average_steps=average_steps,
            use_compile=device.type == "cuda",
        )
        batches = simulate_batches(bank, recipe.complete_layout(stage.layout), device, index + first_step, worker_count)
        for step in trainer.run_steps(batches, stage.schedule, first_step):
            progress(step / stage.schedule.step_count, f"Training the {name} network, stage {index + 1}")
            if step % _CHECKPOINT_INTERVAL == 0 or step == stage.schedule.step_count:
                torch.save((step, trainer.get_average_state()), checkpoint.with_suffix(".partial"))
                checkpoint.with_suffix(".partial").replace(checkpoint)
        network.load_state_dict(trainer.get_average_state())
    return export_network(network, recipe, bank)


def export_network(network: UNet, recipe: NetworkRecipe, bank: ShapeBank) -> bytes:
    """Quantize `network` on the CPU, for the ranges that it reaches on simulated scans."""
    layout = recipe.complete_layout(
        replace(recipe.stages[-1].layout, shape=_CALIBRATION_SHAPE, knee_count=1, contrast_count=2)
    )
    batches = islice(simulate_batches(bank, layout, torch.device("cpu"), 0, 0), _CALIBRATION_BATCH_COUNT)
    return to_onnx(network.cpu(), (image for image, _ in batches))
