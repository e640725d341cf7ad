"""What a logit bias and the MLP glimpse cost in a step on one core: python benchmarks/switches.py"""

import argparse
import statistics
from pathlib import Path

import torch

from routelab.config.plugin_files import read_plugin
from routelab.config.presets import resolve_run
from routelab.config.registry import Registry
from routelab.training.trainer import Trainer

EXAMPLE = Path(__file__).parents[1] / "examples" / "distance_bias.py"
PAIRS = {
    "bias": {"pomo": {}, "with the example's bias": {"model": {"logit_bias": "nearness"}}},
    "reld": {"reld on cpu": {"preset": "reld"}, "on plain": {"preset": "reld", "engine": "plain"}},
}


def step_seconds(trainer):
    before = trainer.seconds
    trainer.step()
    return trainer.seconds - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", nargs="*", default=list(PAIRS))
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    shared = {"problem": {"size": options.size}, "train": {"batch_size": options.batch}}
    registry = Registry((read_plugin(EXAMPLE),))
    for pair in map(PAIRS.get, options.pairs):
        runs = (resolve_run(shared | given, registry) for given in pair.values())
        trainers = [Trainer(settings, 0, torch.device("cpu")) for settings in runs]
        # In turns, so that both meet the same machine. The first step is a warm-up.
        seconds = [[step_seconds(trainer) for trainer in trainers] for _ in range(options.steps + 1)][1:]
        first, second = map(statistics.median, zip(*seconds, strict=True))
        print(f"{'; '.join(pair)}: {first:.3f} s and {second:.3f} s, ratio {second / first:.2f}")


if __name__ == "__main__":
    main()
