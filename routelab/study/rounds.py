"""How many seeds each arm takes. The launch and the report judge the same numbers by the same code."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from routelab.errors import InputError
from routelab.stats.comparisons import Design, compare, seeds_wanted
from routelab.stats.intervals import Floats, estimate
from routelab.study.folder import StudyFolder
from routelab.study.records import Manifest

if TYPE_CHECKING:
    import pyarrow as pa

Pair = tuple[int, int]  # the places in the manifest of an arm and of the one that it is compared with


def budget_factor(manifest: Manifest) -> str | None:
    varied = (name for name, levels in manifest.factors.items() if len(levels) > 1)
    return next((name for name in varied if name.partition(".")[0] == "budget"), None)


class Outcomes:
    """The runs' mean results on one test, or averaged over several."""

    def __init__(self, manifest: Manifest, means: Floats) -> None:
        """`means` is (arm, seed, test, 2): the mean cost and gap. NaN where there is none."""
        self._manifest = manifest
        self.control = [arm.name for arm in manifest.arms].index(manifest.control)
        self.against_control = [(n, self.control) for n in range(len(manifest.arms)) if n != self.control]
        self.costs, self.gaps = np.moveaxis(means.mean(axis=2), -1, 0)  # (arm, seed)
        # A mean gap over only some of the instances would hide the others.
        self.measure = "cost" if (np.isnan(means[..., 1]) & ~np.isnan(means[..., 0])).any() else "gap"
        self.results = self.gaps if self.measure == "gap" else self.costs

    @property
    def at_equal_budgets(self) -> list[Pair]:
        """Each arm with the one that has its budget and otherwise the control's levels."""
        arms, factor = self._manifest.arms, budget_factor(self._manifest)
        if factor is None:
            return []
        peers = {
            arm.levels[factor]: number
            for number, arm in enumerate(arms)
            if arm.levels | {factor: ""} == arms[self.control].levels | {factor: ""}
        }
        return [(n, peers[arm.levels[factor]]) for n, arm in enumerate(arms) if n not in peers.values()]

    def differences(self, pairs: list[Pair]) -> list[Floats]:
        return [self.results[ours] - self.results[theirs] for ours, theirs in pairs]

    def margin(self, seeds: int) -> float | None:
        """In the measure's unit, as it stood at that many seeds: later ones must not undo a verdict."""
        margin = self._manifest.margin
        if margin and self.measure == "cost":
            return margin * (abs(estimate(self.costs[self.control, :seeds]).mean) / 100)
        return margin

    def design(self, families: Sequence[Sequence[int]]) -> Design:
        """Of comparisons that each involve these arms."""
        arms = self._manifest.arms
        reports = [max(arms[number].earlier_reports for number in involved) for involved in families]
        return Design(tuple(self._manifest.looks) or (len(self._manifest.seeds),), reports)


class SeedCount(NamedTuple):
    now: int
    most: int  # that the arm may still come to take


def seed_counts(whole: Manifest, folder: StudyFolder | None) -> dict[str, SeedCount]:
    """By arm, of a manifest that names every run up to the last look."""
    means = [
        [[_stored_means(folder, key, test) for test in whole.primary] for key in arm.run_keys.values()]
        for arm in whole.arms
    ]
    outcomes = Outcomes(whole, np.array(means))
    margins = [outcomes.margin(look) for look in whole.looks]
    now = np.full(len(whole.arms), whole.looks[0])
    # Seeds that an arm takes for one comparison also enter its others, and can open those again.
    while True:
        before, most = now.copy(), now.copy()
        for pairs in filter(None, (outcomes.against_control, outcomes.at_equal_budgets)):
            arms, differences, design = np.array(pairs), outcomes.differences(pairs), outcomes.design(pairs)
            wanted = seeds_wanted(differences, margins, design, before[arms].min(axis=1))
            is_open = compare(differences, None, design, wanted).verdict == "incomplete"
            np.maximum.at(now, arms, wanted[:, None])
            np.maximum.at(most, arms, np.where(is_open, whole.looks[-1], wanted)[:, None])
        now[outcomes.control], most[outcomes.control] = now.max(), most.max()  # it runs while any arm does
        if np.array_equal(now, before):
            return {arm.name: SeedCount(int(now[n]), int(most[n])) for n, arm in enumerate(whole.arms)}


def _stored_means(folder: StudyFolder | None, run_key: str | None, test_key: str) -> tuple[float, float]:
    if folder is None or run_key is None or not (path := folder.run(run_key).scores(test_key)).exists():
        return np.nan, np.nan
    return _read_means(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=2**16)
def _read_means(path: Path, written_ns: int) -> tuple[float, float]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return score_means(pq.ParquetFile(path).read(["cost", "gap"], use_threads=False))
    except (pa.ArrowException, OSError):
        raise InputError(f"{path}: damaged; delete it, and the next launch scores it again") from None


def score_means(scores: "pa.Table") -> tuple[float, float]:
    """The mean cost and gap. The gap is NaN if any instance lacks one."""
    cost, gap = (float(np.mean(scores[name].cast("float64").to_numpy())) for name in ("cost", "gap"))
    return cost, gap
