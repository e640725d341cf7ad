from pathlib import Path

import pytest

from routelab.errors import InputError
from routelab.study.names import Names
from routelab.study.plan import plan_study

STUDY = """\
run: {problem.size: 10}
factors: {model.regret: [off, on], train.lr: [1e-4, 1e-3]}
test: [{data: "standard:cvrp10", limit: 2}, {data: "clustered:cvrp10", limit: 2}]
"""


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(*labels, overrides=()):
        Path("s.yaml").write_text(STUDY + "labels:\n" + "".join(f"  {line}\n" for line in labels))
        return plan_study(Path("s.yaml"), overrides)

    return plan


def test_labels_name_factors_levels_arms_and_tests_and_change_no_key(planned):
    plan = planned(
        "model.regret: Regret",
        "regret=true: yes",
        r"train.lr=1e-3: {text: fast, latex: '$10^{-3}$'}",
        "regret=off,lr=0.0001: POMO",
        "clustered:cvrp10: 1.10",
        overrides=["labels.train.lr=Rate"],
    )
    manifest = plan.manifest()
    names = Names(manifest)
    assert [names.arm(arm.name) for arm in manifest.arms] == [
        "POMO",
        "Regret: off, fast",
        "Regret: yes, Rate: 0.0001",
        "Regret: yes, fast",
    ]
    assert list(names.test_headings().values()) == ["CVRP10", "1.10"]
    assert (plan.notices, plan.digest) == ([], planned().digest)


def test_a_label_for_nothing_is_pointed_out_with_its_line(planned):
    (notice,) = planned("model.regert: Regret").notices
    assert notice.startswith("s.yaml, line 5: labels.model.regert: this names no arm")
    assert "Did you mean 'model.regret'?" in notice


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("regret: [a]", "line 5: labels.regret: expected text, or {text"),
        ("regret: {tex: a}", "line 5: labels.regret.tex: unknown key"),
        ("regret: {latex: '$x'}", "a brace or a $ is not closed"),
        ("regret: {latex: '}{'}", "a brace or a $ is not closed"),
        ("regret: {latex: '5%'}", r"write \%"),
        (r'regret: {latex: "$\theta$"}', "single quotes"),
        ("regret=on: off", "the levels 'off' and 'on' would both read 'off'"),
    ],
)
def test_a_bad_label_is_refused(planned, label, message):
    with pytest.raises(InputError) as refusal:
        planned(label)
    assert message in str(refusal.value)
