"""What a report says, kept beside it as report.json so that it can be shown again without the work."""

from pydantic import BaseModel

from routelab.reporting.analysis import judged_tests
from routelab.reporting.display import policies_table, result_table, search_table
from routelab.reporting.findings import caveats, findings, headline, partial_notice
from routelab.reporting.paper_tables import paper_results
from routelab.reporting.results import Results
from routelab.reporting.text_table import TextTable
from routelab.study.records import FORMAT_VERSION


class Answer(BaseModel):
    """The result on one test."""

    headline: str
    findings: list[str]
    table: TextTable


class Summary(BaseModel):
    format_version: int = FORMAT_VERSION
    study: str
    partial: str | None  # how much of the plan is lacking, if any is
    answers: list[Answer]
    all_tests: TextTable | None = None
    policies: TextTable | None = None
    search: TextTable | None = None
    caveats: list[str]
    fingerprint: str  # of what the report was made from
    files: list[str] = []  # that belong to the report; others in its folder are the user's


def summarise(results: Results, fingerprint: str) -> Summary:
    return Summary(
        study=results.manifest.name,
        partial=partial_notice(results),
        answers=[
            Answer(
                headline=headline(results, test),
                findings=findings(results, test),
                table=result_table(results, test),
            )
            for test in judged_tests(results.manifest)
        ],
        all_tests=paper_results(results) if results.manifest.tests else None,
        policies=policies_table(results),
        search=search_table(results) if results.searches else None,
        caveats=caveats(results),
        fingerprint=fingerprint,
    )
