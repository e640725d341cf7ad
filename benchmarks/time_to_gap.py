"""How soon presets `compact` and `fast` reach the gap of `pomo`: python benchmarks/time_to_gap.py DATA

DATA is the folder of MVMoE's cvrp50_uniform.pkl and cvrp100_uniform.pkl, with their hgs_ files. A run takes
one core. Finished runs are kept in --out, so the command resumes, and several copies share the work.
"""

import argparse
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout
from matplotlib.figure import Figure

from routelab.config.presets import resolve_run
from routelab.config.scoring import ScoringSettings
from routelab.evaluation.policy_files import load_policy, save_policy
from routelab.evaluation.references import reference_costs
from routelab.evaluation.solving import solve
from routelab.instances.datasets import load_dataset
from routelab.training.trainer import Trainer

SEEDS = (101, 102, 103)  # none was used in tuning
LONG, SHORT = (24, 50, 100, 200, 400, 800, 1200), (20, 50, 100, 200, 400, 600)
# Seconds of training. pomo's rate is constant, so its marks are those of one run. Each other is a run.
BUDGETS = {
    "cvrp20": {"pomo": LONG, "compact": (24, 300), "fast": (200,)},
    "cvrp50": {"pomo": LONG, "compact": (24, 600), "fast": (100,)},
    "tsp50": {"pomo": LONG, "compact": (24,), "fast": (100,)},
    "tsp30": {"pomo": SHORT, "compact": (20,), "fast": (100,)},
    "cvrp100": {"pomo": SHORT, "compact": (20, 600), "fast": (100,)},
}
# MVMoE's sets are taken from their ends, which played no part in tuning.
TEST_INSTANCES = {"cvrp20": 500, "cvrp50": 500, "tsp50": 200, "tsp30": 200, "cvrp100": 128}


def runs():
    """The shortest first, and one seed after another."""
    listed = []
    for name, presets in BUDGETS.items():
        listed.append((name, "pomo", presets["pomo"], SEEDS[0]))
        for preset in ("compact", "fast"):
            listed += [(name, preset, (seconds,), seed) for seconds in presets[preset] for seed in SEEDS]
    return sorted(listed, key=lambda run: (run[2][-1], run[3]))


def train(name, preset, marks, seed, folders):
    problem = {"name": name.rstrip("0123456789"), "size": int(name.lstrip("cvrpts"))}
    settings = resolve_run({"preset": preset, "problem": problem, "budget": {"seconds": float(marks[-1])}})
    trainer = Trainer(settings, seed, torch.device("cpu"))
    for mark, folder in zip(marks, folders, strict=True):
        while trainer.seconds < mark:
            trainer.step()
        save_policy(trainer.policy, folder / "policy.pt")
        spent = {"seconds": trainer.seconds, "instances": trainer.instances_seen}
        (folder / "spent.json").write_text(json.dumps(spent))


@cache
def test_set(name, data):
    file, count = data / f"{name}_uniform.pkl", TEST_INSTANCES[name]
    is_published = name in ("cvrp50", "cvrp100")
    test = (
        ScoringSettings(data=str(file))
        if is_published
        else ScoringSettings(data=f"uniform:{name}", limit=count)
    )
    dataset = load_dataset(test.data, test.limit)
    return dataset.parts[0].instances[-count:], reference_costs(dataset, test).costs[-count:], test


def score(name, folder, data):
    instances, references, decoding = test_set(name, data)
    costs = solve(load_policy(folder / "policy.pt"), instances, decoding).costs
    (folder / "gap.json").write_text(json.dumps({"gap": 100 * np.mean(costs / references - 1)}))


def measure(options):
    rows = []
    for name, preset, marks, seed in runs():
        folders = [options.out / name / f"{preset}-{mark}-{seed}" for mark in marks]
        if preset in options.presets:
            with suppress(Timeout), FileLock(f"{folders[-1]}.lock", timeout=0):
                if not (folders[-1] / "spent.json").exists():
                    train(name, preset, marks, seed, folders)
                for folder in folders:
                    if not (folder / "gap.json").exists():
                        score(name, folder, options.data)
        for mark, folder in zip(marks, folders, strict=True):
            if (folder / "gap.json").exists():
                found = [json.loads((folder / file).read_text()) for file in ("spent.json", "gap.json")]
                rows.append({"set": name, "preset": preset, "budget": mark, **found[0], **found[1]})
    return pd.DataFrame(rows)


def draw(table, path):
    figure = Figure(figsize=(13, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(BUDGETS)), BUDGETS, strict=True):
        for preset, colour in (("pomo", "0.3"), ("fast", "C1"), ("compact", "C0")):
            points = table.query("set == @name and preset == @preset")
            axes.plot(points["budget"], points["gap"], "o-", color=colour, label=preset)
            if preset == "pomo" and len(points):
                axes.axhline(points["gap"].iloc[-1], color=colour, linestyle=":", linewidth=1)
        axes.set(title=name.upper(), xscale="log", xlabel="Seconds of training on one core", ylim=(0, None))
        axes.set_xticks([20, 100, 1000], ["20", "100", "1,000"])
        axes.minorticks_off()
    figure.axes[0].set_ylabel("Gap (%)")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results", "time_to_gap"))
    parser.add_argument("--presets", nargs="*", default=["pomo", "fast", "compact"], help="those to run")
    options = parser.parse_args()
    torch.set_num_threads(1)
    by_budget = measure(options).groupby(["set", "preset", "budget"], as_index=False)
    table = by_budget.agg(
        seeds=("gap", "size"), instances=("instances", "mean"), gap=("gap", "mean"), deviation=("gap", "std")
    )
    print(table.round({"instances": 0, "gap": 2, "deviation": 2}).to_string(index=False))
    draw(table, options.out / "time_to_gap.png")


if __name__ == "__main__":
    main()
