"""The report as a launch prints it."""

from routelab.reporting.report import Report


def print_report(report: Report) -> None:
    for arm, seed, status in report.statuses:
        print(f"{arm} seed {seed}: {status}")
