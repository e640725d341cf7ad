"""The comparisons that a folder has reported, so that seeds added to one are counted as a further look."""

from collections.abc import Iterable

from routelab.config.yaml_files import Document
from routelab.study.folder import StudyFolder
from routelab.study.parsing import folder_manifest, parse_record
from routelab.study.records import ArmRecord, Look, LookHistory, Manifest, Rule


def reported_looks(folders: Iterable[StudyFolder]) -> list[Look]:
    """Oldest first. A comparison counts once its scores exist, because anyone can then see it."""
    looks: dict[Look, None] = {}
    for folder in folders:
        if folder.looks.exists():
            looks |= dict.fromkeys(
                parse_record(LookHistory, folder.looks.read_bytes(), str(folder.looks)).looks
            )
        manifest = folder_manifest(folder) if folder.manifest.exists() else None
        for arm in manifest.arms if manifest else ():
            if manifest and (look := _first_look(manifest, arm)) and _is_scored(look, manifest, folder):
                looks.setdefault(look)
    return list(looks)


def earlier_reports(manifest: Manifest, arm: ArmRecord, history: list[Look], document: Document) -> int:
    """How often runs of this comparison were reported with other seeds, before it was with these."""
    if (look := _first_look(manifest, arm)) is None:
        return 0
    pairs = set(look.pairs)
    related = [earlier for earlier in history if not pairs.isdisjoint(earlier.pairs)]
    for count, earlier in enumerate(related):
        if look.rule and earlier.rule:
            _check_unedited(look.rule, earlier.rule, document)
            return count
        if look == earlier:
            return count
    return len(related)


def _first_look(manifest: Manifest, arm: ArmRecord) -> Look | None:
    """None where there can be no verdict."""
    control = next(each for each in manifest.arms if each.name == manifest.control)
    seeds = manifest.seeds[: manifest.looks[0]] if manifest.looks else manifest.seeds
    pairs = [(arm.run_keys[seed], control.run_keys[seed]) for seed in seeds]
    known = [(min(ours, theirs), max(ours, theirs)) for ours, theirs in pairs if ours and theirs]
    if arm is control or len(seeds) < 2 or len(known) < len(seeds):
        return None
    names = tuple(test.name for test in manifest.tests if test.key in manifest.primary)
    rule = Rule(
        looks=tuple(manifest.looks), margin=manifest.margin, tests=names, keys=tuple(manifest.primary)
    )
    return Look(pairs=tuple(sorted(known)), rule=rule if manifest.looks else None)


def _is_scored(look: Look, manifest: Manifest, folder: StudyFolder) -> bool:
    runs = [folder.run(key) for pair in look.pairs for key in pair]
    return any(all(run.scores(test.key).exists() for run in runs) for test in manifest.tests)


def _check_unedited(rule: Rule, first: Rule, document: Document) -> None:
    edits = {
        "seeds": (rule.looks != first.looks, f"looks at {', '.join(map(str, first.looks))} seeds"),
        "margin": (
            rule.margin != first.margin,
            f"a margin of {first.margin}" if first.margin else "no margin",
        ),
        "primary": (
            rule.tests != first.tests and rule.keys != first.keys,
            f"{' and '.join(first.tests)} as the test that decides",
        ),
    }
    for key, (edited, original) in edits.items():
        if edited:
            raise document.error(
                (key,),
                f"this study has had its first look, here or in a folder that it reuses, with {original}."
                " A rule changed after that would not keep its error rate. Restore it, or give `seeds: N`,"
                " which is judged as a further look",
            )
