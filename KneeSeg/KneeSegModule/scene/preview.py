"""The approximate bones that are outlined while a knee is being segmented."""

from typing import Any

import SimpleITK as sitk
import slicer
from slicer.i18n import tr as _

from KneeSegLib.frontend.api import PAIRED_STRUCTURES
from KneeSegModule.scene.images import createLabelLayer
from KneeSegModule.scene.nodes import addNode, isInScene, removeNode
from KneeSegModule.scene.segments import BINARY_LABELMAP


class PreviewDisplay:
    """A transient segmentation node over the node `volume`. It is no result, so it cannot be measured or saved."""

    def __init__(self, volume: Any) -> None:
        self._volume = volume
        self._node: Any = None

    def showLabels(self, labels: sitk.Image) -> None:
        """Outline the bones of `labels` in the slice views."""
        if not isInScene(self._volume):
            return
        self._node = addNode("vtkMRMLSegmentationNode", _("KneeSeg preview"), transient=True)
        layer = createLabelLayer(labels)
        for structure in (structure for structure in PAIRED_STRUCTURES if structure.is_bone):
            segment = slicer.vtkSegment()
            segment.SetName(structure.name)
            segment.SetColor(*structure.color)
            segment.SetLabelValue(structure.label)
            segment.AddRepresentation(BINARY_LABELMAP, layer)
            self._node.GetSegmentation().AddSegment(segment, structure.key)
        self._node.SetAndObserveTransformNodeID(self._volume.GetTransformNodeID())
        display = slicer.vtkMRMLSegmentationDisplayNode()
        display.SetSaveWithScene(False)
        display.SetVisibility3D(False)
        display.SetVisibility2DFill(False)
        self._node.SetAndObserveDisplayNodeID(slicer.mrmlScene.AddNode(display).GetID())

    def clearLabels(self) -> None:
        """Remove the outlines."""
        removeNode(self._node)
        self._node = None
