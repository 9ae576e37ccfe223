"""Time clicks on Segment in the test host: `python Testing/Slicer/time_segmenting.py ROOT SCAN SCAN ...`.

ROOT is a checkout of any release. For each scan, it prints the seconds until the first outlines and until the result.
"""

import sys
import time
from pathlib import Path

from host import application as host

SCAN_SELECTION_SECONDS = 4
"""Between entering the module or finishing a knee, and the next click."""


def time_click(widget, scan):
    volume = host.slicer.modules.volumes.logic().AddArchetypeVolume(scan, "knee", 0)
    widget.ui.scanSelector.setCurrentNode(volume)
    deadline = time.perf_counter() + SCAN_SELECTION_SECONDS
    host.wait_until(lambda: time.perf_counter() > deadline)

    def count_segmentations():
        return len(host.slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))

    initial_count, start = count_segmentations(), time.perf_counter()
    widget.ui.segmentButton.click()
    host.wait_until(lambda: count_segmentations() > initial_count)
    outline_seconds = time.perf_counter() - start
    host.wait_until(lambda: widget.panel.result)
    return outline_seconds, time.perf_counter() - start


def main(root, scans):
    sys.path.insert(0, str(root))
    _, widget, _ = host.load_module(root / "KneeSeg" / "KneeSeg.py")
    getattr(widget, "enter", lambda: None)()
    for scan in scans:
        print(*time_click(widget, scan), flush=True)
    widget.cleanup()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
