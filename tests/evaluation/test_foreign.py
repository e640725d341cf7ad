"""Other tools' checkpoints give those tools' tours, or a refusal that names the tool."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import batch_norm

import routelab
from routelab.config.decoding import Decoding
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy
from routelab.evaluation.solving import solve
from routelab.evaluation.tensor_files import read_checkpoint
from routelab.instances.datasets import load_dataset
from routelab.policy.encoder import InstanceNorm

TESTS = Path(__file__).parents[1]
# Trained for four steps by rl4co 0.7.0 and saved by its trainer, with instances and its own costs on them.
RL4CO = TESTS / "cases" / "rl4co-trained"
TOWNS = load_dataset("uniform:tsp10", 12).parts[0].instances


def costs(policy, instances=TOWNS, mode="greedy", **options):
    return solve(policy, instances, Decoding(decode=mode), engine="plain", **options).costs


@pytest.fixture
def pomo():
    """Weights under POMO's names, with 4 heads."""
    trace = np.load(TESTS / "traces" / "tsp_plain.npz")
    return {name[7:]: torch.tensor(trace[name]) for name in trace if name.startswith("weight/")}


@pytest.fixture
def load(tmp_path):
    def saved(contents, **assume):
        torch.save(contents, tmp_path / "a.pt")
        return load_policy(tmp_path / "a.pt", assume=assume)

    return saved


@pytest.mark.parametrize("mode", ["greedy", "multistart"])
@pytest.mark.parametrize("name", ["am_tsp", "pomo_cvrp"])
def test_rl4cos_checkpoint_gives_its_costs_and_tells_its_settings(name, mode):
    notices, wanted = [], np.load(RL4CO / f"{name}.costs.npz")[mode]
    policy = load_policy(RL4CO / f"{name}.ckpt", notify=notices.append)
    [part] = load_dataset(str(RL4CO / f"{name}.npz")).parts
    assert costs(policy, part.instances[: len(wanted)], mode) == pytest.approx(wanted, abs=1e-4)
    assert (policy.settings.heads, policy.settings.logit_clip, notices) == (2, 7, [])


def test_rl4cos_bare_weights_need_what_its_checkpoint_would_tell(load, tmp_path):
    weights = {k: torch.tensor(v) for k, v in read_checkpoint(RL4CO / "pomo_cvrp.ckpt")["state_dict"].items()}
    assert load(weights, heads=2, logit_clip=7).settings == load_policy(RL4CO / "pomo_cvrp.ckpt").settings
    assert load(weights, query="q_last+q1").settings.query == "q1+q_last"
    assert load(weights, problem="op").problem_name == "op"
    with pytest.warns(UserWarning, match="assumed problem=cvrp, logit_clip=10.0, query=q_last"):
        routelab.load_policy(tmp_path / "a.pt", assume={"heads": 2})


def test_batch_norm_without_statistics_takes_the_whole_set_as_one_batch(pomo, load, monkeypatch):
    untracked, plain = load(pomo, heads=4, norm="batch_no_track"), load(pomo, heads=4)
    assert costs(untracked, TOWNS[:1]) == pytest.approx(costs(plain, TOWNS[:1]))
    assert costs(untracked) != pytest.approx(costs(plain))

    def as_omni_vrp(norm, nodes):
        return batch_norm(nodes.flatten(0, 1), None, None, norm.weight, norm.bias, True).view_as(nodes)

    monkeypatch.setattr(InstanceNorm, "forward", as_omni_vrp)
    assert costs(untracked, batch_size=5) == pytest.approx(costs(plain, batch_size=len(TOWNS)))
    assert not untracked.encoder.layers[0].attention_norm.running_mean.any()


def test_rezero_scales_each_blocks_output(pomo, load):
    bare = {name: weight for name, weight in pomo.items() if ".norm." not in name}
    factors = {name.removesuffix(".weight"): torch.tensor([0.5]) for name in pomo if "norm.weight" in name}
    layer = load(bare | factors).encoder.layers[0]
    assert isinstance(layer.attention_norm, torch.nn.Identity)
    assert torch.equal(layer.contract.bias, load(bare).encoder.layers[0].contract.bias / 2)
    assert torch.equal(layer.attention.out.weight, pomo["encoder.layers.0.multi_head_combine.weight"] / 2)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_network_gives_its_weights_and_runs_nothing(pomo, load, tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    network = torch.nn.Module()
    for name, weight in pomo.items():
        module, (*parents, own) = network, name.split(".")
        for parent in parents:
            module = module._modules.setdefault(parent, torch.nn.Module())
        module.register_parameter(own, torch.nn.Parameter(weight))
    torch.save({"model": network, "log": Trap()}, tmp_path / "b.pt", _use_new_zipfile_serialization=zipped)
    assert np.array_equal(costs(load_policy(tmp_path / "b.pt")), costs(load(pomo)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("decoder.embedding_first_node.weight", "LEHD.*--reference"),
        ("decoder.local_policies.0.init_emb.weight", "ELG.*--reference"),
        ("decoder.something_new.weight", "POMO.*something_new"),
    ],
)
def test_another_network_is_refused_by_name(pomo, load, name, cause):
    with pytest.raises(InputError, match=rf"a\.pt: seems to come from {cause}"):
        load({"model_state_dict": pomo | {name: torch.ones(2, 2)}})


def test_a_study_says_what_it_assumes_and_reads_files_for_its_problem(pomo, load, tmp_path):
    load(pomo)
    (tmp_path / "stops.csv").write_text("x,y,demand\n0,0,0\n3,4,1\n")
    model = {"checkpoint": str(tmp_path / "a.pt"), "norm": "batch_no_track"}
    with pytest.warns(UserWarning, match="assumed norm=batch_no_track, heads=8"):
        routelab.load_study({"run": {"problem": {"name": "tsp"}, "model": model, "budget": {"instances": 0}}})

    def key(problem, capacity):
        test = {"data": str(tmp_path / "stops.csv"), "capacity": capacity, "reference": "none"}
        [found] = routelab.load_study({"run": {"problem": {"name": problem}}, "test": [test]}).tests
        return found

    assert key("cvrp", 2) == key("vrptw", 2)
    assert len({key("cvrp", 2), key("cvrp", 3), key("sdvrp", 2)}) == 3
