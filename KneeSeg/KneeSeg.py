"""The Slicer module's entry point. KneeSegModule has its scene code and panels, and KneeSegLib processes the images."""

import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget

if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError("KneeSeg needs 3D Slicer 5.12 or later. Install it from download.slicer.org.")

# The library is beside this file when installed, and in the parent directory in a checkout.
_MODULE_DIRECTORY = Path(__file__).resolve().parent
if not (_MODULE_DIRECTORY / "KneeSegLib").is_dir() and str(_MODULE_DIRECTORY.parent) not in sys.path:
    sys.path.append(str(_MODULE_DIRECTORY.parent))

from KneeSegModule import application, selftest  # noqa: E402
from KneeSegModule.logic import Logic  # noqa: E402
from KneeSegModule.panels.main import MainPanel  # noqa: E402


class KneeSeg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = _("KneeSeg")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["Segmentations", "Colors", "Markups", "Cameras"]
        parent.contributors = ["The KneeSeg project"]
        parent.helpText = _(
            "Segments and measures the bones, cartilage, menisci and cruciate ligaments in a knee MRI of any common "
            "sequence. Choose the scan and press Segment, then read the verdict and check the outlines. To try it, "
            "load the simulated knee from Sample Data. For research use; not a medical device."
        )
        parent.acknowledgementText = _(
            "Implements the methods of Amberg, Lüthi and Vetter (2010) and of Balsiger, Ronchetti and Pletscher "
            "(2016). The bundled model learned from scans simulated from label maps by Woo et al. and Zhuang et al. "
            "of Osteoarthritis Initiative knees, and from the SPL Knee Atlas by Richolt, Jakab and Kikinis."
        )
        slicer.app.connect("startupCompleted()", application.registerSample)


class KneeSegLogic(Logic):
    """The panel's operations, for the Python console. docs/slicer.md has examples."""


class KneeSegWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        """Build the panel."""
        ScriptedLoadableModuleWidget.setup(self)
        form = slicer.util.loadUI(self.resourcePath("UI/KneeSeg.ui"))
        self.layout.addWidget(form)
        self.ui = slicer.util.childWidgetVariables(form)
        form.setMRMLScene(slicer.mrmlScene)
        self.logic = KneeSegLogic()
        self.panel = MainPanel(self.ui, self.logic)

    def enter(self) -> None:
        """Load the model in the background while the user chooses a scan."""
        self.logic.prepareWorker()

    def exit(self) -> None:
        """Release the mouse and close the mosaic, when the user switches to another module."""
        self.panel.stopInteraction()

    def cleanup(self) -> None:
        """Cancel all jobs and remove all observers."""
        self.panel.cleanup()


class KneeSegTest(selftest.SelfTest):
    def runTest(self) -> None:
        """Run the self-test of Reload and Test."""
        self.runChecks(KneeSegLogic())
