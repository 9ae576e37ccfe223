"""What a task gets besides its request."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from KneeSegLib.core.progress import Progress
from KneeSegLib.core.worker_protocol import PREVIEW_EVENT, send_event
from KneeSegLib.frontend.payloads import PREVIEW_NAME, get_payload_path, write_payload


@dataclass(frozen=True)
class TaskContext:
    """A task's progress callback, and its `directory`, which Slicer deletes once it has read the response."""

    progress: Progress
    directory: Path

    def publish_preview(self, preview: Mapping[str, Any]) -> None:
        """Send Slicer a payload to display until the task ends. Later ones are dropped: Slicer may be reading it."""
        if not get_payload_path(self.directory, PREVIEW_NAME).exists():
            write_payload(preview, self.directory, PREVIEW_NAME)
            send_event(PREVIEW_EVENT)
