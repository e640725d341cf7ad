"""Error rates, power and seeds of studies in rounds, by simulation: python -m benchmarks.verdicts"""

from routelab.stats.comparisons import compare
from tests.simulated_studies import LOOKS, any_direction, by_hand, differences, in_rounds

ARMS = (1, 3, 15)


def print_errors() -> None:
    ways = {
        "rounds": lambda arms: in_rounds(differences(arms))[0],
        "rounds, one arm 3 times as noisy": lambda arms: in_rounds(differences(arms, noisy=3))[0],
        "by hand: 3, 5, 8, 12": lambda arms: by_hand(differences(arms), LOOKS),
        "by hand: 3, 4, ..., 12": lambda arms: by_hand(differences(arms), range(3, 13)),
        "rounds, all runs skewed": lambda arms: in_rounds(differences(arms, skewed=slice(None)))[0],
        "rounds, one arm skewed and noisy": lambda arms: in_rounds(differences(arms, noisy=3, skewed=1))[0],
        "12 seeds, one arm skewed and noisy": lambda arms: (
            compare(differences(arms, noisy=3, skewed=1)).verdict
        ),
    }
    print(f"Studies with a false verdict, for {ARMS} arms")
    for name, verdicts in ways.items():
        print(f"{name:36}", *(f"{any_direction(verdicts(arms)):6.1%}" for arms in ARMS))


def print_power() -> None:
    print("Three arms, each worse by the effect: arms found in rounds (mean seeds), with 3 seeds, with 12")
    for effect in (0.5, 1, 2, 4):
        found = differences(3, effect=effect)
        verdicts, seeds = in_rounds(found)
        fixed = [(compare(found[..., :count]).verdict == "worse").mean() for count in (3, 12)]
        print(
            f"{effect:4} {(verdicts == 'worse').mean():6.0%} ({seeds.mean():.1f})",
            *map("{:6.0%}".format, fixed),
        )


if __name__ == "__main__":
    print_errors()
    print_power()
