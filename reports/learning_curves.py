"""Draw one metric for every run: python reports/learning_curves.py results/regret curves.pdf"""

import argparse

from matplotlib.figure import Figure

from routelab import load_results
from routelab.reporting.figures import arm_style, figure_style

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("figure")
parser.add_argument("--metric", default="validation/cost")
parser.add_argument("--against", default="instances_seen", choices=["instances_seen", "seconds", "step"])
options = parser.parse_args()

curves = load_results(options.folder).curves
points = curves[(curves["metric"] == options.metric) & (curves["step"] > 0)]
if points.empty:
    parser.error(
        f"no points of {options.metric}; the study has {', '.join(curves['metric'].dropna().unique())}"
    )

with figure_style():
    figure = Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    lines = {}
    for number, (arm, runs) in enumerate(points.groupby("arm", sort=False)):
        for _, run in runs.groupby("seed"):
            (lines[arm],) = axes.plot(run[options.against], run["value"], **arm_style(number), markevery=0.2)
    axes.set(xlabel=options.against, ylabel=options.metric)
    axes.legend(lines.values(), lines.keys())
    figure.savefig(options.figure)
