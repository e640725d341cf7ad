"""Draw each arm's gap across the study's tests: python reports/generalisation.py results/regret sizes.pdf

List the sizes under `test:` in rising order, such as standard:cvrp20, standard:cvrp50, standard:cvrp100.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

from routelab import load_results
from routelab.reporting.figures import arm_style, figure_style

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("figure")
options = parser.parse_args()

arms = load_results(options.folder).arms
print(arms.pivot_table("gap", index="arm", columns="test", sort=False, dropna=False).round(2).to_string())
for row in arms.dropna(subset="missing").itertuples():
    print(f"Missing from {row.arm} on {row.test}: {row.missing}")

with figure_style():
    figure = Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    tests, lines = arms["test"].unique(), {}
    for number, (arm, rows) in enumerate(arms.groupby("arm", sort=False)):
        positions = np.arange(len(tests)) + 0.03 * number  # side by side, so that no interval hides another
        reach = (rows["ci_high"] - rows["ci_low"]) / 2
        lines[arm] = axes.errorbar(positions, rows["gap"], reach, **arm_style(number))
    axes.set_xticks(range(len(tests)), tests)
    axes.set_ylabel("gap (%), with its 95% interval")
    axes.legend(lines.values(), lines.keys())
    figure.savefig(options.figure)
