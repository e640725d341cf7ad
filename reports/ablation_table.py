"""Print a study's ablation table: python reports/ablation_table.py results/regret"""

import argparse

from routelab import load_results

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
results = load_results(parser.parse_args().folder)

arms = results.arms[["test", "arm", "seeds", "cost", "gap", "train_seconds", "missing"]]
comparisons = results.comparisons[["test", "arm", "difference", "ci_low", "ci_high", "verdict"]]
table = arms.merge(comparisons, how="left", on=["test", "arm"]).set_index(["test", "arm"])
print(table.dropna(axis="columns", how="all").to_string(float_format="{:.3f}".format, na_rep=""))
