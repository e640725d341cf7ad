"""Writing a study's report folder, whole or not at all."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
from filelock import FileLock

from routelab import __version__
from routelab.errors import InputError, RunError
from routelab.full_disk import FullDiskError, is_full_disk
from routelab.reporting.analysis import file_suffixes, judged_tests
from routelab.reporting.display import budgets_table, training_table
from routelab.reporting.evidence import gather
from routelab.reporting.formats import to_csv, to_markdown
from routelab.reporting.latex import to_latex
from routelab.reporting.paper_tables import paper_effects
from routelab.reporting.results import Results, tabulate
from routelab.reporting.searches import gather_searches, write_best_settings
from routelab.reporting.summary import Summary, summarise
from routelab.reporting.text_table import TextTable
from routelab.study.folder import StudyFolder
from routelab.study.parsing import parse_record
from routelab.tracking.failures import WrongStoreError
from routelab.tracking.reader import TrackedStudy, open_study

SUMMARY_FILE = "report.json"


@dataclass(frozen=True)
class Report:
    path: Path  # the report's folder
    summary: Summary
    unattached: str | None = None  # why MLflow did not take its copy


def write_report(folder: Path | None, tracking_uri: str | None, study: str | None, out: Path) -> Report:
    """Read a study from MLflow and write out/report/, unless that already shows the same results."""
    tracked = open_study(folder, tracking_uri, study)
    _check_destination(tracked, folder, out)
    fingerprint, target = _fingerprint(tracked), out / "report"
    try:
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out / ".report.lock"):
            summary = _previous(target)
            whole = summary is not None and all((target / name).exists() for name in summary.files)
            if summary is None or not whole or summary.fingerprint != fingerprint:
                summary = _replace(target, tracked, fingerprint, summary.files if summary else [])
            try:
                tracked.attach_report(target, summary.files, fingerprint)
            except (InputError, RunError) as error:  # such as access that only allows reading
                return Report(target, summary, str(error))
    except OSError as error:
        if is_full_disk(error):
            raise FullDiskError.at(target) from None
        raise InputError(f"{target}: cannot write the report: {error.strerror or error}") from None
    return Report(target, summary)


def _check_destination(tracked: TrackedStudy, folder: Path | None, out: Path) -> None:
    """In a study's folder, only that study's report belongs."""
    destination = StudyFolder(out.resolve())
    if destination.manifest.exists() and (folder is None or folder.resolve() != destination.path):
        try:
            tracked.check_source(destination)
        except WrongStoreError:
            raise InputError(
                f"{out}: this holds another study or plan than the one to report; choose another --out"
            ) from None


def _fingerprint(tracked: TrackedStudy) -> str:
    """Of the results and of the code that presents them."""
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *here.glob("*.html"), *here.parent.glob("stats/*.py")])
    sources += [
        here.parent / "search" / "importance.py",
        *(here.parent / "study" / name for name in ("names.py", "rounds.py")),
    ]
    parts = [tracked.fingerprint().encode(), __version__.encode(), *(path.read_bytes() for path in sources)]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _previous(target: Path) -> Summary | None:
    if not target.exists() and (retired := target.with_name(".report.old")).exists():
        retired.rename(target)  # a kill fell between the two renames of _replace
    if (path := target / SUMMARY_FILE).exists():
        return parse_record(Summary, path.read_bytes(), str(path))
    if target.exists() and any(target.iterdir()):
        raise InputError(f"{target}: this is not a routelab report; move it away, or choose another --out")
    return None


def _replace(target: Path, tracked: TrackedStudy, fingerprint: str, old_files: list[str]) -> Summary:
    draft, retired = target.with_name(".report.new"), target.with_name(".report.old")
    for leftover in (draft, retired):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        draft.mkdir()
        summary = _render(draft, tracked, fingerprint)
        if target.exists():
            ours = {target / name for name in (*old_files, *summary.files)}

            def replaced(parent: str, names: list[str]) -> list[str]:
                return [name for name in names if Path(parent, name) in ours]

            # Files that the user put beside the report stay.
            shutil.copytree(target, draft, symlinks=True, ignore=replaced, dirs_exist_ok=True)
            target.rename(retired)
        draft.rename(target)
    finally:
        if retired.exists() and not target.exists():
            retired.rename(target)
        for leftover in (draft, retired):
            shutil.rmtree(leftover, ignore_errors=True)
    return summary


def _render(folder: Path, tracked: TrackedStudy, fingerprint: str) -> Summary:
    from routelab.reporting.page import write_page  # Matplotlib is slow to import

    runs = gather(tracked)
    results = tabulate(tracked.manifest, runs, gather_searches(tracked))
    summary = summarise(results, fingerprint)
    for name, table in results.tables.items():
        pq.write_table(table, folder / f"{name}.parquet")
    tables = _text_tables(results, summary)
    write_best_settings(folder, results.manifest, results.searches)
    (folder / "table.md").write_text(to_markdown(tables.values()), encoding="utf-8")
    (folder / "table.tex").write_text(to_latex(summary.study, tables), encoding="utf-8")
    (folder / "latex").mkdir()
    for name, text_table in tables.items():
        (folder / "latex" / f"{name}.tex").write_text(to_latex(summary.study, {name: text_table}), "utf-8")
    (folder / "table.csv").write_text(_csv(results), encoding="utf-8-sig")  # Excel needs the mark
    write_page(folder, tracked, runs, results, summary)
    written = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))
    summary.files = [*written, SUMMARY_FILE]
    (folder / SUMMARY_FILE).write_text(summary.model_dump_json(indent=1), encoding="utf-8")
    return summary


def _text_tables(results: Results, summary: Summary) -> dict[str, TextTable]:
    """By the name of each one's LaTeX file."""
    tables = {"results": summary.all_tests, "effects": paper_effects(results)}
    suffixes = file_suffixes(results.manifest)
    for test, answer in zip(judged_tests(results.manifest), summary.answers, strict=True):
        suffix = suffixes.get(test, "-mean")
        tables[f"test{suffix}"] = answer.table
        tables[f"budgets{suffix}"] = budgets_table(results, test) if results.rows("budgets", test) else None
    tables |= {"training": training_table(results), "search": summary.search}
    return {name: table for name, table in tables.items() if table}


def _csv(results: Results) -> str:
    """Each arm's result beside its comparison, in full precision."""
    judged = [
        "difference",
        "ci_low",
        "ci_high",
        "p_adjusted",
        "verdict",
        "seeds_needed",
        "won",
        "tied",
        "lost",
    ]
    comparisons = results.comparisons[["test", "arm", *judged]]
    table = results.arms.merge(comparisons, "left", ["test", "arm"], suffixes=("", "_difference"))
    table.loc[table["arm"] == results.manifest.control, "verdict"] = "control"
    if maximised := results.manifest.maximises:
        table[maximised] = -table["cost"]
    return to_csv(table)
