"""Writing a study's report folder."""

from dataclasses import dataclass
from pathlib import Path

from routelab.tracking.reader import open_study


@dataclass(frozen=True)
class Report:
    path: Path
    statuses: list[tuple[str, int, str]]  # arm, seed, status


def write_report(folder: Path | None, tracking_uri: str | None, study: str | None, out: Path) -> Report:
    tracked = open_study(folder, tracking_uri, study)
    statuses: list[tuple[str, int, str]] = [
        (arm.name, seed, record.status if (record := tracked.record(key or "")) else "missing")
        for arm in tracked.manifest.arms
        for seed, key in arm.run_keys.items()
    ]
    return Report(out / "report", statuses)
