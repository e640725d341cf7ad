"""Makes the trained policies that benchmarks/training.py times: python benchmarks/policies.py AMDKD OUT

AMDKD is a folder with that paper's size-50 checkpoints (Bi et al., 2022), which have width 64. Each is
fine-tuned on any other size, and then doubled to preset pomo's width without changing what it computes.
"""

import argparse
import math
from pathlib import Path

import torch

from routelab.config.presets import resolve_run
from routelab.evaluation.policy_files import load_policy, save_policy
from routelab.policy.policy import Policy
from routelab.training.trainer import Trainer

POLICIES = {"cvrp20": ("cvrp", 20), "cvrp50": ("cvrp", 50), "cvrp100": ("cvrp", 100), "tsp100": ("tsp", 100)}
PUBLISHED_SIZE = 50
FINE_TUNING = {"batch_size": 8, "lr": 3e-4, "schedule": "linear"}


def fine_tuned(path, problem, instances):
    model = {"width": 64, "head_width": 8, "checkpoint": str(path)}
    given = {"problem": problem, "model": model, "train": FINE_TUNING, "budget": {"instances": instances}}
    trainer = Trainer(resolve_run(given), 0, torch.device("cpu"))
    while trainer.progress < 1:
        trainer.step()
    return trainer.policy


def doubled(narrow, problem):
    """Every channel of the embeddings and of the heads stands twice, so no unit is idle by construction."""
    wide, weights = Policy(problem["name"], resolve_run({"problem": problem}).model), {}
    for name, weight in narrow.state_dict().items():
        shape, width = wide.state_dict()[name].shape, narrow.settings.width
        if shape[0] != len(weight):
            weight = weight.repeat_interleave(2, dim=0)
        if shape[1:] != weight.shape[1:]:  # the load's column stays as it is
            weight = torch.cat([weight[:, :width].repeat_interleave(2, dim=1) / 2, weight[:, width:]], dim=1)
        # Scores and logits are sums of twice the terms, over the root of twice the width.
        is_scored = ".query." in name or name.startswith(("decoder.q", "decoder.out."))
        weights[name] = weight / math.sqrt(2) if is_scored else weight
    wide.load_state_dict(weights)
    return wide


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("amdkd", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--instances", type=int, default=2400, help="of fine-tuning")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for label, (name, size) in POLICIES.items():
        path, problem = options.amdkd / f"checkpoint-{name}-{PUBLISHED_SIZE}.pt", {"name": name, "size": size}
        narrow = load_policy(path) if size == PUBLISHED_SIZE else fine_tuned(path, problem, options.instances)
        save_policy(doubled(narrow, problem), options.out / f"{label}.pt")
        print(f"wrote {options.out / label}.pt", flush=True)


if __name__ == "__main__":
    main()
