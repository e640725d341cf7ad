"""`model.checkpoint: {arm: NAME}`"""

from pathlib import Path

import pytest
import torch

from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_study
from routelab.study.run_files import read_journal
from routelab.study.trial import Trial
from routelab.study.wanted import wanted
from routelab.training import batches

ARMS = "arms={tuned: {model.checkpoint: {arm: pretrain}, model.regret: on}, pretrain: {model.layers: 2}}"


def planned(*overrides):
    return plan_study(
        Path("tiny.yaml"), ["factors=null", "test=[]", "run.budget.instances=64", ARMS, *overrides]
    )


def test_each_seed_goes_on_from_its_own_policy_on_fresh_instances(workplace, monkeypatch):
    streams, generate = [], batches.generate

    def noting(problem, seed, purpose, *rest, **options):
        streams.extend([seed] * (purpose == "train"))
        return generate(problem, seed, purpose, *rest, **options)

    monkeypatch.setattr(batches, "generate", noting)
    plan, folder = planned("arms.tuned.train.lr=1e-12"), StudyFolder(workplace)
    for arm in ("pretrain", "tuned"):
        jobs = wanted(plan, folder)
        assert [(job.arm, job.seed) for job in jobs] == [(arm, 0), (arm, 1)]
        for job in jobs:
            Trial(job, folder.run(job.key), folder).run()
    assert (len(set(streams)), wanted(plan, folder)) == (4, [])
    for job in jobs:
        before, after = (load_policy(folder.run(each.key).policy).state_dict() for each in (job.parent, job))
        assert all(torch.allclose(after[name], before[name], atol=1e-8) for name in before)
        assert read_journal(folder.run(job.key))[-1].instances_seen == 64
    assert plan.differences(plan.study.arms[1])["model.checkpoint"] == "null"

    folder.run(jobs[0].parent.key).policy.unlink()
    assert wanted(plan, folder) == []
    assert [job.arm for job in wanted(planned(), folder)] == ["pretrain", "tuned"]


def test_the_key_follows_the_first_arms_settings_and_not_its_name(workplace):
    renamed = ARMS.replace("pretrain", "first")
    key = planned().jobs[0].key
    assert (
        planned("arms=null", renamed).jobs[0].key == key != planned("arms.pretrain.train.lr=0.5").jobs[0].key
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("arms.tuned.model.checkpoint.arm=pretrian", "there is no arm 'pretrian'. Did you mean 'pretrain'"),
        ("arms.pretrain.model.checkpoint.arm=tuned", "would start from its own policy"),
        (
            "arms.tuned.model.width=8",
            "model.width: this is 8, but the arm starts from 'pretrain', which has 16",
        ),
        ("run.model.checkpoint.arm=pretrain", "write this under that arm"),
        ("search.space.train.lr.log=[1e-4, 1e-2]", "a search cannot tune"),
    ],
)
def test_bad_input_is_explained(workplace, override, message):
    with pytest.raises(InputError, match=message):
        planned(override)
