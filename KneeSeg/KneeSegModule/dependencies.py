"""Checking the versions of Python packages, and installing each group of them when it is first needed."""

import platform
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

import slicer
from packaging.requirements import Requirement
from slicer.i18n import tr as _

from KneeSegLib.frontend.api import InputError
from KneeSegModule.application import RESOURCE_DIRECTORY

# Each group is a file in Resources/Requirements.
BUNDLED, SEGMENTING, FILES, TRAINING, PYTORCH = "bundled", "segmenting", "files", "training", "pytorch"


def readRequirements(group: str) -> list[Requirement]:
    """Return the requirements of `group`."""
    lines = (RESOURCE_DIRECTORY / "Requirements" / f"{group}.txt").read_text(encoding="utf-8").splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def getInstalledVersion(name: str) -> str | None:
    """Return the version of the distribution `name`, or None if it has no metadata."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def arePackagesInstalled(group: str) -> bool:
    """Return whether some version of each package of `group` is installed."""
    return all(getInstalledVersion(requirement.name) for requirement in readRequirements(group))


def _checkVersions(requirements: Iterable[Requirement]) -> None:
    for requirement in requirements:
        version = getInstalledVersion(requirement.name)
        if version and not requirement.specifier.contains(version, prereleases=True):
            message = _(
                "KneeSeg needs {requirement}, but this Slicer has {name} {version}. Another extension may have "
                'downgraded it. Enter slicer.util.pip_install("{requirement}") in the Python console and restart '
                "Slicer, or use KneeSeg in a separate installation of Slicer 5.12 or later."
            )
            raise InputError(message.format(requirement=requirement, name=requirement.name, version=version))


@cache
def ensurePackages(*groups: str) -> None:
    """Offer to install the missing packages of `groups`.

    Raises:
        InputError: If an installed package is too old, or the installation is declined or impossible.
    """
    requirements = [requirement for group in groups for requirement in readRequirements(group)]
    _checkVersions([*readRequirements(BUNDLED), *requirements])
    missing = [requirement for requirement in requirements if getInstalledVersion(requirement.name) is None]
    if not missing:
        return
    names = ", ".join(requirement.name for requirement in missing)
    try:
        from slicer import packaging
    except ImportError as error:
        message = _("KneeSeg needs 3D Slicer 5.12 or later to install {names}. Update Slicer.")
        raise InputError(message.format(names=names)) from error
    try:
        packaging.pip_ensure(missing, requester="KneeSeg")
    except RuntimeError as error:
        message = _("This step needs the Python packages {names}. Try again, and accept their installation.")
        raise InputError(message.format(names=names)) from error


def getPyTorchLimitation() -> str:
    """Return why PyTorch cannot be used in this build of Slicer, or "" if it can."""
    if (platform.system(), platform.machine()) != ("Darwin", "x86_64"):
        return ""
    return _(
        "The automatic method cannot be trained in this Slicer. It is an Intel build for macOS, for which PyTorch "
        "ends at version 2.2, and KneeSeg needs {requirement}. Train one of the other methods here, or run "
        '"kneeseg train" with native Python on Apple silicon, Windows or Linux and choose its model under Options.'
    ).format(requirement=readRequirements(PYTORCH)[0])


def ensurePyTorch() -> Path | None:
    """Offer to install PyTorch apart from Slicer's packages.

    Returns:
        Its directory, or None if Slicer has a suitable version.

    Raises:
        InputError: If no suitable version can be used, or the installation is declined.
    """
    if limitation := getPyTorchLimitation():
        raise InputError(limitation)
    (requirement,) = readRequirements(PYTORCH)
    if getInstalledVersion(requirement.name):
        _checkVersions([requirement])
        return None
    directory = Path(slicer.app.slicerUserSettingsFilePath).parent / "KneeSeg-pytorch"
    if not (directory / "torch").is_dir():
        question = _("Adapting the automatic method needs PyTorch, a large download. Install it into {directory}?")
        if not slicer.util.confirmOkCancelDisplay(question.format(directory=directory)):
            raise InputError(_("Adapting the automatic method needs PyTorch."))
        slicer.util.pip_install(["--target", str(directory), str(requirement)])
    return directory
