"""One unit of work, built for routelab and for rl4co from the same run settings.

A training step returns its mean cost.
"""

import copy
from pathlib import Path

import torch

from routelab.config.parts import VARIANTS


def ours(settings, evaluate):
    from routelab.config.decoding import Decoding
    from routelab.evaluation.solving import solve
    from routelab.instances.generators import generate
    from routelab.training.trainer import Trainer

    trainer = Trainer(settings, 0, torch.device("cpu"))
    if evaluate:
        instances = generate(settings.problem, 0, "benchmark", 0, settings.train.batch_size)
        return lambda: solve(trainer.policy, instances, Decoding(augment=8), engine=settings.engine)
    if settings.train.baseline == "rollout":
        # Past the warm-up, and between challenges, like the peer.
        trainer.instances_seen = trainer.instance_budget // 2
        trainer.baseline.epoch = settings.train.rollout_epochs // 2
    return lambda: trainer.step()["train/cost"]


def train_briefly(path):
    from routelab.config.presets import resolve_run
    from routelab.evaluation.policy_files import save_policy
    from routelab.training.trainer import Trainer

    given = {"preset": "fast", "problem": {"name": "op", "size": 50}, "model": {"logit_keys": "projection"}}
    trainer = Trainer(resolve_run(given | {"budget": {"instances": 4800}}), 0, torch.device("cpu"))
    while trainer.progress < 1:
        trainer.step()
    save_policy(trainer.policy, path)


def _copy_weights(path, peer):
    """Translating the numbers of rl4co's weights shows where each of ours belongs. Number 0 stays zero."""
    from routelab.evaluation.foreign import translate
    from routelab.evaluation.policy_files import load_policy

    ours, theirs = load_policy(path).state_dict(), peer.state_dict()
    # rl4co always projects its logit keys, and has placeholders that a forced first move leaves unused.
    width = len(ours["decoder.out.weight"])
    ours = {"decoder.logit_key.weight": torch.eye(width), "decoder.stand_ins": torch.zeros(2, width)} | ours
    sizes = [weight.numel() for weight in theirs.values()]
    runs = torch.arange(1, 1 + sum(sizes), dtype=torch.float64).split(sizes)
    numbers = {
        name: run.view(theirs[name].shape) * (not name.endswith("Wqkv.bias"))
        for name, run in zip(theirs, runs, strict=True)
    }
    values = torch.zeros(1 + sum(sizes))
    for name, places in translate({n: run.numpy() for n, run in numbers.items()}, path, {}).weights.items():
        values[places.long()] = ours[name]
    values[0] = 0
    peer.load_state_dict({name: values[places.long()] for name, places in numbers.items()})


def peer(settings, evaluate):
    """rl4co's policy and environment in a bare loop, without Lightning's overhead or the solution check."""
    from rl4co.data.transforms import StateAugmentation
    from rl4co.envs import get_env
    from rl4co.models import AttentionModelPolicy
    from rl4co.utils.ops import unbatchify

    torch.manual_seed(0)
    problem, model, batch = settings.problem, settings.model, settings.train.batch_size
    generator = {"num_loc": problem.size} | ({"capacity": problem.capacity} if problem.capacity else {})
    name = problem.name
    if name in ("mtvrp", *VARIANTS[1:]):
        name, generator["variant_preset"] = "mtvrp", "all" if name == "mtvrp" else name
    env = get_env(name, generator_params=generator, check_solution=False)
    policy = AttentionModelPolicy(
        env_name=name,
        embed_dim=model.width,
        num_heads=model.heads,
        num_encoder_layers=model.layers,
        feedforward_hidden=model.feed_forward,
        normalization=model.norm,
        use_graph_context="q1" in model.query_terms,
        out_bias_pointer_attn=bool(model.checkpoint),
    )
    if model.checkpoint:
        _copy_weights(Path(model.checkpoint), policy)
    frozen = copy.deepcopy(policy).eval()
    optimiser = torch.optim.Adam(
        policy.parameters(), settings.train.lr, weight_decay=settings.train.weight_decay
    )

    @torch.inference_mode()
    def evaluation():
        state = StateAugmentation(8, "dihedral8")(env.reset(env.generator(batch)))
        out = frozen(state, env, phase="test", decode_type="multistart_greedy", num_starts=problem.size)
        return unbatchify(out["reward"], (8, problem.size)).amax(dim=(1, 2))

    def training():
        state = env.reset(env.generator(batch))
        if settings.train.baseline == "pomo":
            out = policy(
                state, env, phase="train", decode_type="multistart_sampling", num_starts=problem.size
            )
            reward, likelihood = (unbatchify(out[key], problem.size) for key in ("reward", "log_likelihood"))
            baseline = reward.mean(dim=1, keepdim=True)
        else:
            with torch.no_grad():
                baseline = frozen(state.clone(), env, decode_type="greedy")["reward"]
            out = policy(state, env, phase="train")
            reward, likelihood = out["reward"], out["log_likelihood"]
        optimiser.zero_grad()
        ((baseline - reward) * likelihood).mean().backward()
        if settings.train.clip_norm:
            torch.nn.utils.clip_grad_norm_(policy.parameters(), settings.train.clip_norm)
        optimiser.step()
        return -reward.mean().item()

    return evaluation if evaluate else training
