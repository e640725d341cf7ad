"""Whether thinning reaches a given cost sooner: python benchmarks/thinning.py [KEY=VALUE...]

The keys are a run's settings. Each seed trains both ways on the same instances, step by step in turns.
"""

import argparse
import time

import numpy as np
import torch

from routelab.config.presets import resolve_run
from routelab.config.yaml_files import overridden, read_document
from routelab.training.trainer import Trainer

CPU = torch.device("cpu")


def added_variance(arms, batches=8):
    """Thinning's squared error in the first policy's gradient, over the exact gradient's variance."""
    gradients = []
    for settings in arms:
        trainer = Trainer(settings.changed({"train": {"lr": 1e-12, "clip_ratio": None}}), 0, CPU)
        gradients.append(torch.stack([trainer.step() and trainer.gradient.clone() for _ in range(batches)]))
    exact, thinned = gradients
    return float((thinned - exact).square().mean(dim=0).sum() / exact.var(dim=0).sum())


def curves(arms, seed):
    """(arm, point, 2): the processor's seconds of training, and the validation cost."""
    trainers, seconds, points = [Trainer(settings, seed, CPU) for settings in arms], np.zeros(len(arms)), []
    for progress in np.linspace(0, 1, arms[0].validation.points + 1):
        while trainers[0].progress < progress:
            for arm, trainer in enumerate(trainers):
                started = time.process_time()
                trainer.step()
                seconds[arm] += time.process_time() - started
        points.append(
            [(spent, each.validation_cost()) for spent, each in zip(seconds, trainers, strict=True)]
        )
    return np.array(points).swapaxes(0, 1)


def seconds_to(target, curve):
    """Between two validations, the best cost so far is taken to fall evenly."""
    seconds, costs = curve.T
    return np.interp(-target, -np.minimum.accumulate(costs), seconds, right=np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--share", type=float, default=0.02, help="train.thinning in the thinned runs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    document = read_document({})
    for setting in options.settings:
        document = overridden(document, setting)
    settings = resolve_run(document.values)
    arms = [settings.changed({"train": {"thinning": share}}) for share in (0, options.share)]
    print(
        f"Thinning adds {added_variance(arms):.1%} to the variance of the first policy's gradient.",
        flush=True,
    )
    runs = np.array([curves(arms, seed) for seed in range(options.seeds)]).swapaxes(0, 1)
    target = runs[:, :, runs.shape[2] // 2, 1].mean()  # of all runs, at half the budget
    print(f"| | Seconds | Final cost | Seconds to a cost of {target:.3f} | By seed |\n|---|--:|--:|--:|---|")
    for name, own in zip(("exact", "thinned"), runs, strict=True):
        reached = np.array([seconds_to(target, curve) for curve in own])
        cells = [f"{x.mean():.3f} ± {x.std(ddof=1):.3f}" for x in (*own[:, -1].T, reached)]
        print(f"| {name} | {' | '.join(cells)} | {reached.round(2)} |")


if __name__ == "__main__":
    main()
