"""The module, loaded once in the test host, and what a user can do and see in it."""

import atexit
import ctypes.util
import os
from pathlib import Path

import numpy as np
import pytest

if not os.environ.get("CI"):
    pytest.importorskip("slicer_core", reason="the test host needs the extra `host`")
    if not ctypes.util.find_library("EGL"):
        pytest.skip("the test host needs the EGL libraries", allow_module_level=True)

from host import application as host  # isort: skip
import slicer  # isort: skip
from vtk.util.numpy_support import vtk_to_numpy  # isort: skip

module, widget, window = host.load_module(Path(__file__).parents[2] / "KneeSeg" / "KneeSeg.py")
ui, panel, logic = widget.ui, widget.panel, widget.logic
atexit.register(logic.jobs.cancelJobs)  # As when Slicer quits, so that the idle worker ends.

_SECTIONS = ("segment", "verdict", "check", "mosaic", "correct", "measure", "relaxometry", "export", "cohort", "train")
_STATUSES = (
    *(getattr(panel, name).status for name in _SECTIONS),
    panel.surfaceStatus,
    panel.cohort.caseStatus,
    panel.cohort.updateStatus,
)


def wait_until_idle():
    host.wait_until(
        lambda: not (panel.timer.active or panel.monitor.timer.active or any(status.running for status in _STATUSES))
    )


def click_and_wait(button):
    assert button.enabled
    button.click()
    wait_until_idle()


def press_and_wait(keys):
    host.press_keys(window, keys)
    wait_until_idle()


def select_quickest_method():
    ui.methodBox.currentIndex, panel.options.editors["local"][0].checked = 1, False


def count_color_pixels(color, view="Yellow", tolerance=40):
    return int((np.abs(host.SLICES[view].render_pixels().astype(int) - color).max(axis=2) < tolerance).sum())


def count_hue_pixels(channel, view=host.SLICES["Yellow"]):
    """Count the pixels in which one channel clearly exceeds the others, as it does under a translucent fill."""
    pixels = view.render_pixels().astype(int)
    return int((pixels[..., channel] - np.delete(pixels, channel, axis=2).max(axis=2) > 120).sum())


def count_surface_pixels():
    """Count warm pixels in the 3D view, whose background is blue."""
    pixels = host.THREE_D.render_pixels().astype(int)
    return int((pixels[..., :2].max(axis=2) > pixels[..., 2] + 25).sum())


def read_table(table):
    """Return each row's cells, by the text of its first."""
    rows = [[table.item(row, column).text() for column in range(table.columnCount)] for row in range(table.rowCount)]
    return {row[0]: row[1:] for row in rows}


def get_slice_position():
    """Return the RAS point at which the three slice views intersect."""
    nodes = [host.SLICES[name].node for name in ("Yellow", "Green", "Red")]
    return np.array([node.GetSliceToRAS().GetElement(axis, 3) for axis, node in enumerate(nodes)])


def get_surface_points(result, key):
    surface = result.node.GetSegmentation().GetSegment(key).GetRepresentation("Closed surface")
    return vtk_to_numpy(surface.GetPoints().GetData()).copy()


def erase_voxels(result, key, region):
    """Erase `region` (k, j, i) of a segment through the call with which Segment Editor's effects end."""
    from KneeSegModule.scene.images import createImage, createLabelLayer

    values = slicer.util.arrayFromSegmentBinaryLabelmap(result.node, key, result.volume).astype(np.uint8)
    values[region] = 0
    layer = createLabelLayer(createImage(np.minimum(values, 1), result.getGeometry()))
    editor_logic = slicer.vtkSlicerSegmentationsModuleLogic
    editor_logic.SetBinaryLabelmapToSegment(layer, result.node, key, editor_logic.MODE_REPLACE)
