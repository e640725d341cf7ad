"""With the budget as a factor: whether each answer holds as training goes on."""

from itertools import groupby

from routelab.reporting.display import verdict_text
from routelab.reporting.presentation import Row

_DIRECTIONS = {"better", "worse"}


def by_variant(rows: list[Row]) -> dict[str, list[Row]]:
    """The presented rows of `budgets` on one test, by variant and from the shortest budget up."""
    variants: dict[str, list[Row]] = {row["label"]: [] for row in rows}
    for row in sorted(rows, key=lambda row: row["trained"]):
        variants[row["label"]].append(row)
    return variants


def budget_findings(rows: list[Row]) -> list[str]:
    return [_course(variant, course) for variant, course in by_variant(rows).items()]


def _course(variant: str, rows: list[Row]) -> str:
    verdicts = {row["verdict"] for row in rows}
    stretches = ", then ".join(
        f"{verdict} at {' and '.join(row['budget_text'] for row in stretch)}"
        for verdict, stretch in groupby(rows, verdict_text)
    )
    if verdicts >= _DIRECTIONS:
        return f"The ranking flips as training goes on. At equal budgets, “{variant}” is {stretches}."
    if len(verdicts) == 1 and verdicts < {*_DIRECTIONS, "equivalent"}:
        return f"The answer holds as training goes on. At equal budgets, “{variant}” is {stretches}."
    signs = {row["difference"] > 0 for row in rows if row["difference"]}
    flip = " Its mean difference changes sign, but that may be chance." * (len(signs) > 1)
    return f"At equal budgets, “{variant}” is {stretches}.{flip}"
