"""Where things lie in a study's folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        """A RunRecord, replaced atomically."""
        return self.path / "run.json"

    @property
    def journal(self) -> Path:
        """One JournalEntry a line, with rising steps. The last line may be unfinished."""
        return self.path / "journal.jsonl"

    @property
    def policy(self) -> Path:
        """The trained policy. It exists once training has finished."""
        return self.path / "policy.pt"

    @property
    def traceback(self) -> Path:
        """Where an unexpected error arose."""
        return self.path / "error.txt"

    def scores(self, test_key: str) -> Path:
        """Per-instance results of one test, written atomically."""
        return self.path / "scores" / f"{test_key}.parquet"


@dataclass(frozen=True)
class StudyFolder:
    path: Path  # absolute

    @property
    def manifest(self) -> Path:
        """A Manifest, replaced atomically."""
        return self.path / "study.json"

    @property
    def looks(self) -> Path:
        """A LookHistory, replaced atomically."""
        return self.path / "looks.json"

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def report(self) -> Path:
        return self.path / "report"

    def run(self, key: str) -> RunFolder:
        return RunFolder(self.runs / key)

    def states(self, lineage: str) -> Path:
        """Checkpoints that longer budgets go on from, each beside the journal that led to it."""
        return self.path / "states" / lineage

    def search(self, key: str) -> Path:
        """A SearchRecord, replaced atomically."""
        return self.path / "searches" / f"{key}.json"

    def examples(self, test_key: str) -> Path:
        """JSON {instance: Scene} for a test's first few instances, to draw their tours."""
        return self.path / "examples" / f"{test_key}.json"

    def references(self, test_key: str) -> Path:
        """A test's reference costs, so that no node of a cluster solves them again."""
        return self.path / "references" / f"{test_key}.json"
