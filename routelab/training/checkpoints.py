"""The last two checkpoints of a run. If the newer is damaged, the older serves."""

import logging
import zipfile
from pathlib import Path
from typing import Any

from routelab.errors import InputError, RunError
from routelab.evaluation.policy_files import read_tensors, write_tensors

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.latest = folder / "checkpoint.pt"
        self.previous = folder / "checkpoint.previous.pt"

    def save(self, state: dict[str, Any]) -> None:
        if self.latest.exists():
            self.latest.replace(self.previous)
        write_tensors({"routelab_checkpoint": FORMAT_VERSION, **state}, self.latest)

    def load(self) -> dict[str, Any] | None:
        for path in filter(Path.exists, (self.latest, self.previous)):
            if (state := _read_if_whole(path)) is None:
                logger.warning("%s is damaged; going back to the checkpoint before it", path)
                path.unlink()  # or the next save would put it in the place of the good one
            elif state["routelab_checkpoint"] > FORMAT_VERSION:
                raise RunError(f"{path}: written by a newer routelab; upgrade to resume")
            else:
                return state
        return None

    def remove(self) -> None:
        self.previous.unlink(missing_ok=True)
        self.latest.unlink(missing_ok=True)


def _read_if_whole(path: Path) -> dict[str, Any] | None:
    try:
        # torch does not verify the checksums that it writes.
        with zipfile.ZipFile(path) as archive:
            return None if archive.testzip() else read_tensors(path)
    except (zipfile.BadZipFile, InputError):
        return None
