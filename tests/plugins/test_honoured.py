"""What a plug-in changes takes effect on every engine, and what it leaves alone stays like the control."""

import pytest
import torch

from routelab.config.decoding import Decoding
from routelab.errors import InputError, RunError
from routelab.evaluation.solving import solve
from routelab.instances.generators import generate
from routelab.problems.base import Batch
from routelab.study.plan import plan_study
from tests.plugins.workshop import job_with, settings_with, trained, weights, written

SUBCLASSES = """
from routelab.instances.generators import clustered
from routelab.policy import decoder, encoder, features, glimpses, logit_biases, queries
from routelab.training import baselines, loss, optimisers

@plugins.problem("same_problem")
class SameProblem(plugins.Cvrp): pass

@plugins.generator("same_generator")
def same_generator(instances, random):
    return clustered(instances, random)

class SameEncoder(encoder.Encoder): pass
class SameDecoder(decoder.Decoder): pass

@plugins.policy("same_policy")
def same_policy(problem, model, seed):
    return SameEncoder(problem, model, seed), SameDecoder(problem, model, seed)

@plugins.features("same_features")
def same_features(problem, batch):
    return features.geometric(problem, batch)

@plugins.encoder("same_encoder")
class SameLayer(encoder.EncoderLayer): pass

@plugins.encoder("same_prenorm")
class SamePrenorm(encoder.PrenormLayer): pass

@plugins.query_term("q0")
class SameTerm(queries.GraphMean): pass

@plugins.glimpse("same_residual")
class SameResidual(glimpses.Residual): pass

@plugins.glimpse("same_mlp")
class SameMlp(glimpses.Mlp): pass

@plugins.logit_bias("same_bias")
class SameBias(logit_biases.Learned): pass

@plugins.baseline("same_pomo")
class SamePomo(baselines.Pomo): pass

@plugins.baseline("same_critic")
class SameCritic(baselines.Critic): pass

@plugins.loss("same_loss")
class SameLoss(loss.Preference): pass

@plugins.optimiser("same_optimiser")
def same_optimiser(groups, train):
    return optimisers.soap(groups, train)
"""


@pytest.mark.parametrize("engine", ["plain", "cpu"])
@pytest.mark.parametrize(
    ("key", "built_in", "subclass"),
    [
        ("problem.name", "cvrp", "same_problem"),
        ("problem.distribution", "clustered", "same_generator"),
        ("model.policy", "attention", "same_policy"),
        ("model.features", "geometric", "same_features"),
        ("model.encoder", "attention", "same_encoder"),
        ("model.encoder", "prenorm", "same_prenorm"),
        ("model.query", "q1+q_last", "q0+q_last"),
        ("model.glimpse", "residual", "same_residual"),
        ("model.glimpse", "mlp", "same_mlp"),
        ("model.logit_bias", "learned", "same_bias"),
        ("train.baseline", "pomo", "same_pomo"),
        ("train.baseline", "critic", "same_critic"),
        ("train.loss", "preference", "same_loss"),
        ("train.optimiser", "soap", "same_optimiser"),
    ],
)
def test_a_mere_subclass_gives_the_controls_weights(engine, key, built_in, subclass):
    control, arm = (
        trained(settings_with(written(SUBCLASSES), f"engine={engine}", f"{key}={name}", "train.batch_size=8"))
        for name in (built_in, subclass)
    )
    assert arm.engine.name == engine and torch.equal(weights(arm.policy), weights(control.policy))


LAYER = """
from routelab.policy.encoder import EncoderLayer

class Gated(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.gate = inner, torch.nn.Parameter(torch.zeros(()))

    def forward(self, nodes):
        return self.gate.sigmoid() * self.inner(nodes)

@plugins.encoder("mine")
def mine(problem, model):
    layer = EncoderLayer(problem, model)
    {}
    return layer
"""
CHANGES = [
    "layer.attention = Gated(layer.attention)",
    "layer.attention.value = Gated(layer.attention.value)",
    "layer.attention.key = torch.nn.Linear(model.width, model.heads * model.head_width)",
    "layer.expand = Gated(layer.expand)",
    "layer.feed_forward_norm = Gated(layer.feed_forward_norm)",
    "layer.contract.register_forward_hook(lambda module, given, out: 3 * out)",
    "layer.attention.forward = lambda nodes: nodes.square()",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_module_swapped_into_a_layer_is_called(change):
    plugin = written(LAYER.format(change))
    plain, cpu = (
        trained(settings_with(plugin, "model.encoder=mine", f"engine={name}"), 1) for name in ("plain", "cpu")
    )
    assert cpu.engine.name == "cpu"
    assert (cpu.gradient - plain.gradient).norm() < 1e-3 * plain.gradient.norm()


def test_a_wrapped_module_starts_like_the_controls_and_a_chosen_start_is_kept():
    plugin = written(LAYER.format(f"{CHANGES[0]}; layer.contract.weight.data.zero_()"))
    control, arm = (
        trained(settings_with(plugin, f"model.encoder={name}"), 0).policy.encoder.layers[0]
        for name in ("attention", "mine")
    )
    assert torch.equal(weights(arm.attention.inner), weights(control.attention))
    assert torch.equal(arm.expand.weight, control.expand.weight) and not arm.contract.weight.any()


@pytest.mark.parametrize(
    ("source", "engine"),
    [
        (
            "class Mine(Encoder):\n    def forward(self, features):\n"
            "        return 2 * super().forward(features)\nparts = Mine, Decoder",
            "cpu",
        ),
        (
            "class Mine(Decoder):\n    def logits(self, *given):\n"
            "        return 2 * super().logits(*given)\nparts = Encoder, Mine",
            "plain",
        ),
    ],
)
def test_an_overridden_encoder_or_decoder_is_called(source, engine):
    head = "from routelab.policy.decoder import Decoder\nfrom routelab.policy.encoder import Encoder\n"
    tail = "\n@plugins.policy('mine')\ndef mine(*given):\n    return tuple(part(*given) for part in parts)"
    arm, again = (
        trained(settings_with(written(head + text + tail), "model.policy=mine"), 1)
        for text in (source, source.replace("2 *", "1 *"))
    )
    assert arm.engine.name == engine and not torch.allclose(arm.gradient, again.gradient, atol=1e-4)


def test_a_query_terms_own_forward_is_called():
    source = """
    @plugins.query_term("q_mine")
    class Mine(plugins.QueryTerm):
        def forward(self, described):
            return 0 * super().forward(described)
    """
    term = trained(settings_with(written(source), "model.query=q_mine+q_last"), 1).policy.decoder.q_mine
    assert not term.weight.grad.any()


@pytest.mark.parametrize("problem", ["cvrp", "tsp"])
def test_new_features_glimpses_and_biases_see_the_instances_on_the_fast_engine(problem):
    source = """
    @plugins.features("crowding")
    def crowding(problem, batch):
        return batch.distances().mean(dim=2, keepdim=True)

    @plugins.glimpse("placed")
    class Placed(plugins.Glimpse):
        def __init__(self, problem, model):
            super().__init__(problem, model)
            self.place = torch.nn.Linear(2, model.width)

        def forward(self, attended, situation):
            at = situation.context.current[..., None].expand(-1, -1, 2)
            here = self.place(situation.batch.coordinates.gather(1, at))
            return attended.tanh() * here + attended.mean(dim=1, keepdim=True)
    """
    chosen = [
        "model.features=crowding",
        "model.glimpse=placed",
        "model.logit_bias=nearness",
        "model.regret=on",
    ]
    plugins = f"{written(source)}, distance_bias.py"
    plain, cpu = (
        trained(settings_with(plugins, *chosen, f"problem.name={problem}", f"engine={name}"), 1)
        for name in ("plain", "cpu")
    )
    assert cpu.engine.name == "cpu" and (cpu.gradient - plain.gradient).norm() < 1e-3 * plain.gradient.norm()
    decoder = cpu.policy.decoder
    for parameter in (
        decoder.logit_bias.strength,
        decoder.glimpse.place.weight,
        cpu.policy.encoder.embedding.added.weight,
    ):
        assert parameter.grad.any()


@pytest.mark.parametrize(
    ("groups", "rates"),
    [
        ('[{"params": first, "lr": 0.02}, {"params": rest, "lr": 1e-3}]', [0.02, 1e-3]),
        ('[{"params": first, "lr": 0.02}, {"params": rest}]', [0.02, 3e-3]),
        ("groups, lr=2 * train.lr", [6e-3]),
        ("groups", [3e-3]),
    ],
)
def test_the_schedule_multiplies_each_groups_own_rate(groups, rates):
    source = f"""
    @plugins.optimiser("mine")
    def mine(groups, train):
        first, *rest = groups[0]["params"]
        return torch.optim.Adam({groups})
    """
    schedule = ["train.schedule=steps", "train.milestones=[0]", "train.decay=0.5"]
    optimiser = trained(settings_with(written(source), "train.optimiser=mine", *schedule), 2).optimiser
    assert [group["lr"] for group in optimiser.param_groups] == pytest.approx([rate / 2 for rate in rates])


@pytest.mark.parametrize(("rates", "expected"), [('"lr": 0.02', [0.02, 1e-4]), ("", [3e-3, 3e-3])])
def test_a_rate_that_equals_the_plug_ins_own_default_counts(rates, expected):
    source = f"""
    class Sgd(torch.optim.SGD):
        def __init__(self, groups, lr=0.02):
            super().__init__(groups, lr)

    @plugins.optimiser("mine")
    def mine(groups, train):
        first, *rest = groups[0]["params"]
        return Sgd([{{"params": first, {rates}}}, {{"params": rest, {rates.replace("0.02", "1e-4")}}}])
    """
    optimiser = trained(settings_with(written(source), "train.optimiser=mine"), 1).optimiser
    assert [group["lr"] for group in optimiser.param_groups] == pytest.approx(expected)


def test_a_baseline_that_the_loss_ignores_is_refused_with_its_options_too():
    source = (
        '@plugins.baseline("mine")\ndef mine(*given, q: float = 0.5):\n    return plugins.Baseline(*given)'
    )
    study = {"plugins": [written(source)], "run": {"preset": "compact"}}
    with pytest.raises(InputError, match="uses no baseline"):
        plan_study(study | {"factors": {"train.baseline": ["pomo", "mine"]}})


def test_a_parts_options_reach_no_built_in_part_of_its_name():
    source = LAYER.format("").replace('"mine"', '"plain"').replace("model):", "model, *, gain: float = 1.0):")
    assert trained(settings_with(written(source), "model.encoder=plain"), 1).steps == 1


def test_a_generator_is_scaled_in_every_batch_or_in_none():
    source = """
    @plugins.generator("mine")
    def mine(instances, random):
        instances.coordinates[:] = random.normal(0.5, 1.2, instances.coordinates.shape)
        return instances
    """
    problem = settings_with(written(source), "problem.distribution=mine").problem
    assert len({generate(problem, 0, "train", 64 * block, 64).in_unit_square for block in range(20)}) == 1


@pytest.mark.parametrize("extra", [', distance="EUC_2D", in_unit_square=False', ""])
def test_a_generators_own_units_are_kept(extra):
    source = f"""
    from dataclasses import replace

    @plugins.generator("mine")
    def mine(instances, random):
        return replace(instances, coordinates=1000 * instances.coordinates{extra})
    """
    instances = generate(
        settings_with(written(source), "problem.distribution=mine").problem, 0, "test", 60, 8
    )
    assert instances.distance == ("EUC_2D" if extra else "exact") and instances.coordinates.max() > 900
    assert Batch.of(instances).coordinates.max() == 1


DEAD_END = """
@plugins.problem("mine")
class Mine(plugins.Tsp):
    def allowed(self, batch, state):
        is_small = batch.nodes in (6, 20)  # as in the smoke test
        return super().allowed(batch, state) & ((state.remaining != 2) | is_small)[..., None]
"""


@pytest.mark.parametrize("engine", ["plain", "cpu"])
@pytest.mark.parametrize("decode", [None, "greedy", "beam:3"])
def test_a_dead_end_fails_the_run_and_names_the_problem(engine, decode):
    settings = settings_with(written(DEAD_END), "problem.name=mine", f"engine={engine}")
    with pytest.raises(RunError, match="the problem mine left a trajectory with no allowed action"):
        trainer = trained(settings, 0 if decode else 1)
        solve(
            trainer.policy,
            generate(settings.problem, 0, "test", 0, 2),
            Decoding(decode=decode or "greedy"),
            engine=engine,
        )


def test_a_forced_first_move_is_one_that_the_problem_allows():
    source = """
    @plugins.problem("mine")
    class Mine(plugins.Tsp):
        def allowed(self, batch, state):
            is_first = (state.remaining == batch.nodes)[..., None]
            return super().allowed(batch, state) & ~(is_first & (torch.arange(batch.nodes) > 0))
    """
    settings = settings_with(written(source), "problem.name=mine")
    found = solve(trained(settings, 1).policy, generate(settings.problem, 0, "test", 0, 4), Decoding())
    assert not found.tours[:, 0].any()


def test_a_plug_in_wins_over_a_built_in_part_of_its_name():
    source = '@plugins.loss("preference")\ndef mine(samples):\n    return 0 * samples.log_likelihoods.sum()'
    ours, built_in = (
        job_with(plugin, "train.loss=preference") for plugin in (written(source), "query_term.py")
    )
    assert ours.key != built_in.key
    assert not trained(ours.settings, 1).gradient.any() and trained(built_in.settings, 1).gradient.any()
