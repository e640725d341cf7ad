"""What an arm's search has found, read without Optuna."""

from dataclasses import dataclass

from routelab.study.folder import StudyFolder
from routelab.study.parsing import parse_record
from routelab.study.records import SearchRecord, TrialRecord


@dataclass(frozen=True)
class Trials:
    wanted: int
    begun: list[TrialRecord]  # never more than are wanted, so a lowered `trials` stays fair to all arms

    @classmethod
    def parse(cls, content: bytes | None, origin: str, wanted: int) -> "Trials":
        return cls(wanted, parse_record(SearchRecord, content, origin).trials[:wanted] if content else [])

    @classmethod
    def read(cls, folder: StudyFolder, key: str, wanted: int) -> "Trials":
        path = folder.search(key)
        return cls.parse(path.read_bytes() if path.exists() else None, str(path), wanted)

    def count(self, state: str) -> int:
        return sum(trial.state == state for trial in self.begun)

    @property
    def left(self) -> int:
        return self.wanted - len(self.begun) + self.count("RUNNING")

    @property
    def best(self) -> TrialRecord | None:
        """So far. A pruned trial's value is an early one, and never competes."""
        complete = [trial for trial in self.begun if trial.state == "COMPLETE"]
        return min(complete, key=lambda trial: trial.value or 0.0, default=None)

    @property
    def chosen(self) -> TrialRecord | None:
        return None if self.left else self.best

    @property
    def failure(self) -> str | None:
        """Why the search has ended without settings to train."""
        if self.left or self.best:
            return None
        reason = next((trial.reason for trial in self.begun if trial.reason), None)
        return f"none of its {self.wanted} trials succeeded" + (
            f" (the first failure: {reason})" if reason else ""
        )
