"""How well preset compact learns each problem on one core: python benchmarks/problems.py STAGE [RUN...]

`train` gives each of the 21 problems two minutes at size 20, and mtvrp 20 minutes at size 50. `score` solves
their references and prints the gaps. Both keep what they finish in --out and skip it next time, and several
processes can share that folder.
"""

import argparse
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout

from routelab.config.parts import VARIANTS
from routelab.config.presets import resolve_run
from routelab.config.scoring import ScoringSettings
from routelab.evaluation.policy_files import load_policy, save_policy
from routelab.evaluation.references import reference_costs
from routelab.evaluation.solving import solve
from routelab.instances.datasets import load_dataset
from routelab.training.trainer import Trainer

# Run -> its problem, size, seconds of training, and test instances of each problem that it is tested on.
RUNS = {name: (name, 20, 120, 100) for name in ["tsp", "op", "pctsp", "spctsp", "sdvrp", *VARIANTS]}
RUNS["mtvrp50"] = ("mtvrp", 50, 1200, 32)
# No solver answers these, so their gaps are to another problem on the same numbers.
STAND_INS = {"spctsp": "pctsp", "sdvrp": "cvrp"}


def train(run, folder, options):
    name, size, seconds, _ = RUNS[run]
    given = {"preset": "compact", "problem": {"name": name, "size": size}, "train": {"thinning": 0.02}}
    settings = resolve_run(given | {"budget": {"seconds": seconds * options.share}})
    trainer = Trainer(settings, options.seed, torch.device("cpu"))
    while trainer.progress < 1:
        trainer.step()
    save_policy(trainer.policy, folder / "policy.pt")
    return {"seconds": round(trainer.seconds), "instances": trainer.instances_seen}


def score(run, folder, options):
    (_, size, _, count), policy, rows = RUNS[run], load_policy(folder / "policy.pt"), []
    for name in policy.problem.tested_on:
        test = ScoringSettings(data=f"standard:{STAND_INS.get(name, name)}{size}", limit=count)
        test = test.model_copy(update={"reference_iterations": options.reference_iterations})
        references = reference_costs(load_dataset(test.data, count), test, options.workers).costs
        [part] = load_dataset(f"standard:{name}{size}", count).parts
        decoding = test.model_copy(update={"decode": policy.problem.default_decode})
        costs = solve(policy, part.instances, decoding).costs
        row = {
            "test": name + f" (to {STAND_INS[name]})" if name in STAND_INS else name,
            "decode": decoding.label,
        }
        row |= {"cost": costs.mean(), "reference": references.mean()}
        rows.append(row | {"gap": 100 * np.mean((costs - references) / abs(references))})
    return rows


def table(out, runs):
    rows = []
    for run in runs:
        if (out / run / "score.json").exists():
            spent, scores = (
                json.loads((out / run / f"{name}.json").read_text()) for name in ("train", "score")
            )
            if len(scores) > 1:
                scores.append({"test": "mean", "gap": np.mean([row["gap"] for row in scores])})
            rows += [{"run": run, **spent, **row} for row in scores]
    return pd.DataFrame(rows).round({"cost": 3, "reference": 3, "gap": 2}).to_string(index=False, na_rep="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["train", "score"])
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=f"by default all of {', '.join(RUNS)}")
    parser.add_argument("--out", type=Path, default=Path("results", "problems"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--share", type=float, default=1.0, help="of each run's seconds, for a quick trial")
    parser.add_argument("--workers", type=int, default=1, help="processes that solve references")
    parser.add_argument("--reference-iterations", type=int, help="PyVRP's effort, in place of its default")
    options = parser.parse_args()
    if unknown := set(options.runs) - set(RUNS):
        parser.error(f"there is no run {unknown.pop()}")
    torch.set_num_threads(1)
    for run in options.runs:
        folder = options.out / run
        folder.mkdir(parents=True, exist_ok=True)
        result, is_ready = folder / f"{options.stage}.json", (folder / "train.json").exists()
        with suppress(Timeout), FileLock(folder / "lock", timeout=0):
            if not result.exists() and (options.stage == "train" or is_ready):
                found = (train if options.stage == "train" else score)(run, folder, options)
                result.write_text(json.dumps(found))
                print(f"{options.stage}: {run} done", flush=True)
    if options.stage == "score":
        print(table(options.out, options.runs))


if __name__ == "__main__":
    main()
