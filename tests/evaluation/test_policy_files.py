import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from routelab.config.decoding import Decoding
from routelab.config.presets import resolve_run
from routelab.config.run import ModelSettings, ProblemSettings
from routelab.errors import InputError
from routelab.evaluation.policy_files import load_policy, save_policy, starting_policy
from routelab.evaluation.solving import solve
from routelab.instances.generators import standard_set
from routelab.policy.policy import Policy

TESTS = Path(__file__).parents[1]
SMALL = {"width": 16, "layers": 1}


@pytest.fixture
def saved(tmp_path):
    save_policy(Policy("cvrp", ModelSettings(**SMALL), seed=5), tmp_path / "policy.pt")
    return tmp_path / "policy.pt"


@pytest.mark.parametrize(
    ("expected", "checkpoint", "size", "mode"),
    [
        ("kool_cvrp20", "kool/cvrp_20/epoch-99.pt", 20, "greedy"),
        ("kool_tsp20", "kool/tsp_20/epoch-99.pt", 20, "greedy"),
        ("kool_op_dist_20", "kool/op_dist_20/epoch-99.pt", 20, "greedy"),
        ("kool_pctsp_det_20", "kool/pctsp_det_20/epoch-99.pt", 20, "greedy"),
        ("kool_pctsp_stoch_20", "kool/pctsp_stoch_20/epoch-99.pt", 20, "greedy"),
        ("kool_sdvrp_20", "kool/sdvrp_20/epoch-99.pt", 20, "greedy"),
        ("pomo_cvrp50", "pomo_amdkd/checkpoint-cvrp-50.pt", 50, "multistart"),
        ("pomo_tsp50", "pomo_amdkd/checkpoint-tsp-50.pt", 50, "multistart"),
    ],
)
def test_published_checkpoints_score_as_in_their_authors_code(expected, checkpoint, size, mode, public_data):
    wanted = pd.read_csv(TESTS / "expected" / f"{expected}.csv")["cost"].to_numpy()
    policy = load_policy(public_data / "checkpoints" / checkpoint)
    instances = standard_set(ProblemSettings(name=policy.problem_name, size=size))[: len(wanted)]
    costs = solve(policy, instances, Decoding(decode=mode)).costs
    print(expected, costs.mean(), costs.mean() / wanted.mean() - 1, np.mean(abs(costs - wanted) < 1e-3))
    assert costs.mean() == pytest.approx(wanted.mean(), rel=2e-4)
    assert np.mean(abs(costs - wanted) < 1e-3) >= 0.99


@pytest.mark.parametrize("problem", ["cvrp", "tsp"])
def test_the_regret_format_gives_its_switches(problem, tmp_path):
    trace = np.load(TESTS / "traces" / ("cvrp_regret_q2.npz" if problem == "cvrp" else "tsp_regret.npz"))
    weights = {name[7:]: torch.tensor(trace[name]) for name in trace if name.startswith("weight/")}
    torch.save({"epoch": 1, "model_state_dict": weights, "result_log": ({}, {})}, tmp_path / "regret.pt")
    policy = load_policy(tmp_path / "regret.pt")
    assert policy.problem_name == problem
    assert (policy.settings.regret, policy.settings.query, policy.settings.layers) == (True, "q2+q_last", 2)


def test_fine_tuning_keeps_the_weights_and_may_add_regret(saved):
    policy = starting_policy(resolve_run({"model": {**SMALL, "checkpoint": str(saved), "regret": True}}), 0)
    assert torch.equal(policy.decoder.key.weight, load_policy(saved).decoder.key.weight)
    assert policy.decoder.regret_token is not None


@pytest.mark.parametrize(
    ("problem", "model", "message"),
    [
        ("tsp", SMALL, r"a cvrp policy, but problem\.name is tsp"),
        ("cvrp", {"width": 16}, r"model\.layers is 1"),
    ],
)
def test_a_checkpoint_that_does_not_fit_the_run_is_refused(problem, model, message, saved):
    with pytest.raises(InputError, match=message):
        starting_policy(
            resolve_run({"problem": {"name": problem}, "model": {**model, "checkpoint": str(saved)}}), 0
        )


def test_opening_a_checkpoint_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(InputError, match=r"trap\.pt.*holds no weights"):
        load_policy(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.update(routelab_policy=99), "newer routelab"),
        (lambda file: file["weights"]["decoder.key.weight"].fill_(np.nan), "NaN"),
        (lambda file: file["settings"].update(width=4096, layers=64), "do not make"),
        (lambda file: file.clear(), "not a policy"),
    ],
)
def test_wrong_contents_are_named(change, message, saved):
    contents = torch.load(saved)
    change(contents)
    torch.save(contents, saved)
    with pytest.raises(InputError, match=rf"policy\.pt.*{message}"):
        load_policy(saved)


@pytest.mark.parametrize("length", [0, 10, 5000])
def test_a_truncated_file_is_named(length, saved):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(InputError, match=r"policy\.pt: truncated"):
        load_policy(saved)


def test_an_am_policy_for_another_problem_is_refused(public_data, tmp_path):
    shutil.copy(public_data / "checkpoints/kool/cvrp_20/epoch-99.pt", tmp_path)
    (tmp_path / "args.json").write_text('\ufeff{"problem": "tsp"}\r\n')
    with pytest.raises(InputError, match=r"args\.json.*'tsp'"):
        load_policy(tmp_path / "epoch-99.pt")


def test_a_changed_byte_in_a_weight_is_found(tmp_path):
    path, policy = tmp_path / "a.pt", Policy("cvrp", ModelSettings(width=8, layers=1))
    save_policy(policy, path)
    content = bytearray(path.read_bytes())
    content[content.index(next(policy.parameters()).detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_policy(path)
