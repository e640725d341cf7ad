"""A plug-in's state starts afresh in every run, and outlives an interruption."""

from pathlib import Path

import numpy as np
import pytest
import torch

from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.training.loop import train
from tests.plugins.workshop import settings_with, trained, weights, written

REINFORCE = "(samples.advantages * samples.log_likelihoods).mean()"
LOSS = '@plugins.loss("mine")\n'
IN_A_GLOBAL = (
    f"calls = 0\n{LOSS}def mine(samples):\n    global calls\n    calls += 1\n    return calls * {REINFORCE}"
)
STATEFUL = {
    "global": IN_A_GLOBAL,
    "helper": f"""from helper import seen, count
{LOSS}def mine(samples):
    seen.append(1)
    return count() * {REINFORCE}
""",
    "closure": f"""def make():
    seen = []
    def mine(samples):
        seen.append(1)
        return len(seen) * {REINFORCE}
    return mine
mine = plugins.loss("mine")(make())
""",
    "generator": f"""import numpy
random = numpy.random.default_rng(0)
{LOSS}def mine(samples):
    return random.random() * {REINFORCE}
""",
    "legacy generator": f"""import numpy
random = numpy.random.RandomState(0)
{LOSS}def mine(samples):
    return random.rand() * {REINFORCE}
""",
    "imported by name": f"""import importlib
helper = importlib.import_module("helper")
{LOSS}def mine(samples):
    helper.seen.append(1)
    return helper.count() * {REINFORCE}
""",
    "module": f"""{LOSS}class Mine(plugins.Loss):
    def __init__(self, train):
        super().__init__(train)
        self.calls, self.scale = 0, torch.nn.Parameter(torch.ones(()))
        self.register_buffer("total", torch.zeros(()))

    def forward(self, samples):
        self.calls += 1
        self.total += samples.costs.mean()
        return (self.calls + self.progress + float(self.total)) * self.scale * {REINFORCE}
""",
}
NUMPY_OPTIMISER = """
import numpy

@plugins.optimiser("mine")
class Mine(torch.optim.SGD):
    def __init__(self, groups, train):
        super().__init__(groups, train.lr)

    def step(self):
        state = self.state[self.param_groups[0]["params"][0]]
        state["scale"] = state.get("scale", numpy.float64(1)) * 0.9
        self.param_groups[0]["lr"] *= float(state["scale"])
        super().step()
        self.zero_grad()
"""
SHORT = ["budget.instances=48", "train.batch_size=8", "validation.instances=2"]


def stateful(kind):
    Path("helper.py").write_text("seen = []\ndef count():\n    return len(seen)")
    return settings_with(written(STATEFUL[kind]), "train.loss=mine", *SHORT)


def stored_weights(settings, folder, stop_after=None):
    if stop_after:
        asked = iter(range(100))
        assert not train(settings, 0, folder, should_stop=lambda: next(asked) == stop_after).finished
    seen = []
    train(settings, 0, folder, observe=seen.append)
    assert seen[0].step == (stop_after + 1 if stop_after else 0)
    return torch.cat([weight.flatten() for weight in torch.load(folder / "policy.pt")["weights"].values()])


@pytest.mark.parametrize("kind", STATEFUL)
def test_a_run_inherits_no_state_and_resumes_with_its_own(kind, tmp_path):
    settings = stateful(kind)
    first = stored_weights(settings, tmp_path / "first")
    assert torch.equal(stored_weights(settings, tmp_path / "second"), first)
    assert torch.equal(stored_weights(settings, tmp_path / "resumed", stop_after=3), first)


def test_a_loss_is_told_the_progress_and_its_parameters_are_trained():
    loss = trained(stateful("module"), 4).loss
    assert loss.progress == 0.5 and loss.scale != 1


def test_a_numpy_number_in_an_optimisers_state_loses_no_checkpoint(tmp_path):
    settings = settings_with(written(NUMPY_OPTIMISER), "train.optimiser=mine", *SHORT)
    whole = stored_weights(settings, tmp_path / "whole")
    assert torch.equal(stored_weights(settings, tmp_path / "resumed", stop_after=3), whole)
    assert not torch.equal(weights(trained(settings, 1).policy), whole)


@pytest.mark.parametrize("fast", ["p", "p.data"])
def test_an_optimisers_list_of_parameters_stays_the_networks_after_a_resume(fast, tmp_path):
    source = f"""
    @plugins.optimiser("mine")
    class Lookahead(torch.optim.SGD):
        def __init__(self, groups, train):
            super().__init__(groups, train.lr)
            self.fast = [{fast} for group in self.param_groups for p in group["params"]]
            self.slow, self.steps = [p.detach().clone() for p in self.fast], 0

        @torch.no_grad()
        def step(self):
            super().step()
            self.steps += 1
            for fast, slow in zip(self.fast, self.slow) if self.steps % 5 == 0 else ():
                fast.copy_(slow.lerp_(fast, 0.5))
    """
    settings = settings_with(written(source), "train.optimiser=mine", *SHORT)
    whole = stored_weights(settings, tmp_path / "whole")
    assert torch.equal(stored_weights(settings, tmp_path / "resumed", stop_after=3), whole)


def test_a_whole_checkpoint_that_cannot_be_opened_is_kept(tmp_path):
    settings, checkpoint = settings_with("query_term.py", *SHORT), tmp_path / "checkpoint.pt"
    train(settings, 0, tmp_path, should_stop=lambda: True)
    contents = torch.load(checkpoint)
    torch.save(contents | {"note": Path("an object")}, checkpoint)
    with pytest.raises(InputError, match="could run code"):
        train(settings, 0, tmp_path)
    torch.save(torch.load(checkpoint, weights_only=False) | {"note": np.float64(1)}, checkpoint)
    assert train(settings, 0, tmp_path).finished


def test_a_stored_policy_keeps_the_state_that_it_was_trained_to(tmp_path):
    source = """
    @plugins.logit_bias("mine")
    class Mine(plugins.LogitBias):
        strength = 0

        def forward(self, nodes, batch):
            self.strength += self.training
            return -self.strength * batch.distances()
    """
    settings = settings_with(written(source), "model.logit_bias=mine", *SHORT)
    train(settings, 0, tmp_path)
    assert load_policy(tmp_path / "policy.pt", settings.registry).decoder.logit_bias.strength == 6
    tuned = trained(settings.changed({"model": {"checkpoint": str(tmp_path / "policy.pt")}}), 0)
    assert tuned.policy.decoder.logit_bias.strength == 6


@pytest.mark.parametrize(
    ("head", "factor", "message"),
    [
        ("import itertools; calls = itertools.count(1)", "next(calls)", "a resumed run would differ"),
        ("kept = []", "(kept.append(object()) or 1)", "kept changes during training and holds .*object"),
        ('log = open("log", "ab", 0)', '(log.write(b".") + log.tell())', "one seed gives different steps"),
    ],
)
def test_a_run_that_could_not_be_repeated_is_refused_before_it_trains(head, factor, message):
    source = f"{head}\n{LOSS}def mine(samples):\n    return {factor} * {REINFORCE}"
    with pytest.raises(InputError, match=rf"mine\.py, line 4: .*{message}"):
        settings_with(written(source), "train.loss=mine")
