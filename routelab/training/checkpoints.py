"""The last two checkpoints of a run. If the newer is damaged, the older serves."""

import logging
from pathlib import Path
from typing import Any

from routelab.errors import RunError
from routelab.evaluation.tensor_files import DamagedFileError, read_tensors, write_tensors

FORMAT_VERSION = 2

logger = logging.getLogger(__name__)


def write_checkpoint(state: dict[str, Any], path: Path) -> None:
    write_tensors({"routelab_checkpoint": FORMAT_VERSION, **state}, path)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.latest = folder / "checkpoint.pt"
        self.previous = folder / "checkpoint.previous.pt"

    def save(self, state: dict[str, Any]) -> None:
        if self.latest.exists():
            self.latest.replace(self.previous)
        write_checkpoint(state, self.latest)

    def load(self) -> dict[str, Any] | None:
        for path in filter(Path.exists, (self.latest, self.previous)):
            try:
                state = read_tensors(path, is_ours=True)
            except DamagedFileError:
                logger.warning("%s is damaged; going back to the checkpoint before it", path)
                # Or the next save would put it in the place of the good one.
                path.replace(path.with_suffix(".damaged"))
                continue
            if state["routelab_checkpoint"] > FORMAT_VERSION:
                raise RunError(f"{path}: written by a newer routelab; upgrade to resume")
            return state
        return None

    def remove(self) -> None:
        self.previous.unlink(missing_ok=True)
        self.latest.unlink(missing_ok=True)
