"""The segmentation methods by name. Each is imported on first use."""

from collections.abc import Callable
from typing import Any, Protocol

from KneeSegLib.core.constants import AUTO, DEFORMATION_MODEL, RANDOM_FOREST
from KneeSegLib.core.progress import Progress
from KneeSegLib.models.model import Model
from KneeSegLib.prediction.prediction import LocalizationResult, Prediction
from KneeSegLib.preprocessing.normalization import Scan


class Method(Protocol):
    """The interface of each method's module. `settings` is the method's own subclass of Settings."""

    MIN_FIT_CORRELATION: float
    """Below this correlation, other orientations are tried."""

    def locate_knee(self, scan: Scan, model: Model, settings: Any) -> LocalizationResult:
        """Fit the deformation model to the scan."""

    def score_orientation(self, scan: Scan, model: Model) -> float:
        """Score quickly how well the scan's orientation matches a knee's; higher is better."""

    def predict_segmentation(
        self, scan: Scan, model: Model, settings: Any, progress: Progress, located: LocalizationResult
    ) -> Prediction:
        """Segment the knee that `locate` found."""


def _import_auto() -> Method:
    from KneeSegLib.methods import auto

    return auto


def _import_deformation_model() -> Method:
    from KneeSegLib.methods import deformation_model

    return deformation_model


def _import_random_forest() -> Method:
    from KneeSegLib.methods import random_forest

    return random_forest


_IMPORTERS: dict[str, Callable[[], Method]] = {
    AUTO: _import_auto,
    DEFORMATION_MODEL: _import_deformation_model,
    RANDOM_FOREST: _import_random_forest,
}


def get_method(name: str) -> Method:
    """Return the method called `name`, which must be one of METHODS."""
    return _IMPORTERS[name]()


def preload_method(name: str, model: Model) -> None:
    """Import the method called `name`, and load the parts of `model` that it uses."""
    get_method(name)
    _ = model.deformation_model
    if name == AUTO:
        from KneeSegLib.methods.auto import preload_networks

        preload_networks(model)
