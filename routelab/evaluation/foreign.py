"""Translates the checkpoints of AM, POMO and its descendants, and rl4co into our names and settings."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from routelab.config.registry import NO_PLUGINS
from routelab.errors import InputError
from routelab.instances.unpickling import Placeholder, attributes

Weights = dict[str, Tensor]

# Patterns for the start of a name. LCH-Regret uses POMO's, whose TSP and CVRP code spell them differently.
_POMO_NAMES = {
    r"encoder\.embedding_depot": "encoder.embedding.depot",
    r"encoder\.embedding(_node)?": "encoder.embedding.customer",
    r"(encoder\.layers\.\d+)\.Wq": r"\1.attention.query",
    r"(encoder\.layers\.\d+)\.Wk": r"\1.attention.key",
    r"(encoder\.layers\.\d+)\.Wv": r"\1.attention.value",
    r"(encoder\.layers\.\d+)\.multi_head_combine": r"\1.attention.out",
    r"(encoder\.layers\.\d+)\.(add_n_normalization_|addAndNormalization)1\.norm": r"\1.attention_norm",
    r"(encoder\.layers\.\d+)\.(add_n_normalization_|addAndNormalization)2\.norm": r"\1.feed_forward_norm",
    r"(encoder\.layers\.\d+)\.(feed_forward|feedForward)\.W1": r"\1.expand",
    r"(encoder\.layers\.\d+)\.(feed_forward|feedForward)\.W2": r"\1.contract",
    r"decoder\.Wq_last": "decoder.q_last",
    r"decoder\.Wq_1": "decoder.q1",
    r"decoder\.Wq_(2|first)": "decoder.q2",
    r"decoder\.Wk": "decoder.key",
    r"decoder\.Wv": "decoder.value",
    r"decoder\.multi_head_combine": "decoder.out",
    r"decoder\.regret_embedding": "decoder.regret_token",
}
_AM_NAMES = {
    r"init_embed_depot": "encoder.embedding.depot",
    r"init_embed": "encoder.embedding.customer",
    r"embedder\.(layers\.\d+)\.0\.module\.W_(query|key|out)": r"encoder.\1.attention.\2.weight",
    r"embedder\.(layers\.\d+)\.0\.module\.W_val": r"encoder.\1.attention.value.weight",
    r"embedder\.(layers\.\d+)\.1\.normalizer": r"encoder.\1.attention_norm",
    r"embedder\.(layers\.\d+)\.2\.module\.0": r"encoder.\1.expand",
    r"embedder\.(layers\.\d+)\.2\.module\.2": r"encoder.\1.contract",
    r"embedder\.(layers\.\d+)\.3\.normalizer": r"encoder.\1.feed_forward_norm",
    r"project_fixed_context": "decoder.q1",
    r"project_step_context": "decoder.q_last",
    r"project_out": "decoder.out",
    r"project_node_step": "decoder.node_state",
}
_RL4CO_NAMES = {
    r"encoder\.init_embedding\.init_embed_depot": "encoder.embedding.depot",
    r"encoder\.init_embedding\.init_embed": "encoder.embedding.customer",
    r"encoder\.net\.(layers\.\d+)\.0\.module\.Wqkv": r"encoder.\1.attention.Wqkv",
    r"encoder\.net\.(layers\.\d+)\.0\.module\.out_proj": r"encoder.\1.attention.out",
    r"encoder\.net\.(layers\.\d+)\.1\.normalizer": r"encoder.\1.attention_norm",
    r"encoder\.net\.(layers\.\d+)\.2\.module\.(lins\.)?0": r"encoder.\1.expand",
    r"encoder\.net\.(layers\.\d+)\.2\.module\.(lins\.1|2)": r"encoder.\1.contract",
    r"encoder\.net\.(layers\.\d+)\.3\.normalizer": r"encoder.\1.feed_forward_norm",
    r"decoder\.project_node_embeddings": "project_node_embeddings",
    r"decoder\.project_fixed_context": "decoder.q1",
    r"decoder\.context_embedding\.project_context": "decoder.q_last",
    r"decoder\.context_embedding\.W_placeholder": "W_placeholder",
    r"decoder\.dynamic_embedding\.projection": "decoder.node_state",
    r"decoder\.(pointer|logit_attention)\.project_out": "decoder.out",
}
# What AM's args.json may call a problem, besides our names.
_AM_PROBLEMS = {
    "op_dist": "op",
    "op_const": "op",
    "op_unif": "op",
    "pctsp_det": "pctsp",
    "pctsp_stoch": "spctsp",
}
# Weights that play no part in decoding: AMDKD's for distillation, and SymNCO's for its loss.
_UNUSED = ("W_hidden.", "W_embed.", "projection_head.")
# A weight's name that shows a network which routelab does not have.
_OTHER_NETWORKS = {
    "embedding_first_node": "LEHD, whose decoder is a transformer of its own",
    "local_polic": "ELG, which adds a local policy to POMO's",
    "experts.": "MVMoE, whose layers are mixtures of experts",
    "encoder.lstm": "AM's pointer network",
}
# What the user may say of a checkpoint.
_ASSUMABLE: dict[str, Callable[[Any], object]] = {
    "problem": str,
    "norm": str,
    "heads": int,
    "logit_clip": float,
    "query": lambda text: "+".join(sorted(text.split("+"))),
}
# All released code of these tools uses these.
HEADS, LOGIT_CLIP = 8, 10.0


class Translation(NamedTuple):
    tool: str
    problem: str
    weights: Weights
    settings: dict[str, Any]
    assumed: list[str]  # the keys that the file does not tell


def checked_assumptions(assume: Mapping[str, object]) -> dict[str, Any]:
    checked = {}
    for key, value in assume.items():
        if key not in _ASSUMABLE:
            raise InputError(f"assume: {key!r} is none of {', '.join(_ASSUMABLE)}")
        try:
            checked[key] = _ASSUMABLE[key](str(value))
        except ValueError:
            raise InputError(f"assume: {key} is {value!r}, not a number") from None
    return checked


def translate(checkpoint: object, path: Path, assume: Mapping[str, Any]) -> Translation:
    """Of `assume`, only what the file leaves open counts."""
    given = _state_dict(checkpoint)
    for mark, network in _OTHER_NETWORKS.items():
        if any(mark in name for name in given):
            raise InputError(
                f"{path}: seems to come from {network}, and routelab has no such network. To compare with it,"
                " save the costs that its own code gives as a CSV with the columns instance and cost, and"
                " evaluate your policy on the same data with that file as --reference"
            )
    convert: Callable[[], tuple[Weights, dict[str, Any]]]
    if "pytorch-lightning_version" in attributes(checkpoint) or any("init_embedding." in n for n in given):
        tool, convert = "rl4co", lambda: _from_rl4co(given, attributes(checkpoint), assume)
    elif "init_embed.weight" in given:
        tool, convert = "AM", lambda: _from_am(given, path.with_name("args.json"))
    elif "decoder.Wq_last.weight" in given:
        tool, convert = "POMO", lambda: _from_pomo(given)
    else:
        found = f"its weights are named like {next(iter(given))[:60]!r}" if given else "it holds no weights"
        raise InputError(f"{path}: not a policy of routelab, AM, POMO or rl4co: {found}")
    try:
        weights, told = convert()
        return _completed(tool, weights, told, assume)
    except (KeyError, RuntimeError, AttributeError, TypeError, ValueError, ZeroDivisionError) as error:
        raise unfit_weights(path, tool, error) from error


def unfit_weights(path: Path, tool: str, error: Exception) -> InputError:
    cause = f"there is no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
    return InputError(
        f"{path}: seems to come from {tool}, but its weights do not make a policy: {cause}. Give a whole"
        f" checkpoint of {tool}'s unchanged network"
    )


def _state_dict(checkpoint: object) -> Weights:
    """The policy's weights, wherever the tool keeps them. Some save the network itself."""
    entries = attributes(checkpoint)
    model = next(
        (entries[k] for k in ("model_state_dict", "state_dict", "model") if k in entries), checkpoint
    )
    found: dict[str, object] = {}
    modules, seen = [("", model)], set[int]()
    for prefix, module in modules:
        own = attributes(module)
        if isinstance(module, Placeholder):
            children = attributes(own.get("_modules")).items()
            modules += [(f"{prefix}{name}.", child) for name, child in children if id(child) not in seen]
            seen.update(id(child) for _, child in children)
            own = attributes(own.get("_parameters")) | attributes(own.get("_buffers"))
        found |= {f"{prefix}{name}": value for name, value in own.items()}
    # Lightning keeps the baseline beside the policy, and DataParallel and torch.compile add prefixes.
    names = {name: re.sub(r"^(policy\.|module\.|_orig_mod\.)+", "", name) for name in found}
    return {
        names[name]: torch.tensor(value)
        for name, value in found.items()
        if isinstance(value, np.ndarray)
        and 0 not in value.strides  # a broadcast could be of any size
        and not names[name].startswith(("baseline.", "critic.", *_UNUSED))
    }


def _renamed(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> Weights:
    renamed = {}
    for name, weight in weights.items():
        matches = ((re.match(rf"(?:{old})(?=\.|$)", name), new) for old, new in names.items())
        renamed[next((m.expand(new) + name[m.end() :] for m, new in matches if m), name)] = weight
    return renamed


def _from_pomo(weights: Mapping[str, Tensor]) -> tuple[Weights, dict[str, Any]]:
    """Our weights, and the settings that the file tells besides their shapes."""
    ours = _renamed(weights, _POMO_NAMES)
    # Omni-VRP's ReZero has a factor on each block's output where the norm would be.
    for name in [name for name in ours if name.endswith("_norm")]:
        block = name.replace("attention_norm", "attention.out").replace("feed_forward_norm", "contract")
        factor = ours.pop(name)
        ours |= {f"{block}.{part}": factor * ours[f"{block}.{part}"] for part in ("weight", "bias")}
    return ours, {"first_move": "forced", "problem": _problems_by_shape(ours)[0]}


def _from_am(weights: Mapping[str, Tensor], arguments_file: Path) -> tuple[Weights, dict[str, Any]]:
    ours = _renamed(weights, _AM_NAMES)
    for name, weight in ours.items():
        if weight.dim() == 3:  # (head, input, output)
            ours[name] = weight.flatten(0, 1).T if ".out." in name else weight.mT.flatten(0, 1)
    _split_decoder(ours)
    told = {"first_move": "chosen", "heads": len(weights["embedder.layers.0.0.module.W_query"])}
    if not any(name.endswith("running_mean") for name in ours):
        told["norm"] = "instance"
    if arguments_file.exists():
        try:
            arguments = json.loads(arguments_file.read_bytes())
            problem = _AM_PROBLEMS.get(str(arguments.get("problem")), arguments.get("problem"))
            told |= {"problem": problem, "logit_clip": arguments.get("tanh_clipping")}
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"{arguments_file}: not a JSON object of AM's arguments: {error}") from error
        if told["problem"] not in (None, *_problems_by_shape(ours)):
            raise InputError(
                f"{arguments_file}: problem: the weights beside it are not for {told['problem']!r}"
            )
    return ours, told


def _from_rl4co(
    weights: Mapping[str, Tensor], checkpoint: dict[str, Any], assume: Mapping[str, Any]
) -> tuple[Weights, dict[str, Any]]:
    ours = _renamed(weights, _RL4CO_NAMES)
    for attention in [name.removesuffix("Wqkv.weight") for name in ours if name.endswith("Wqkv.weight")]:
        projections = ours.pop(f"{attention}Wqkv.weight").chunk(3)
        ours |= {
            f"{attention}{n}.weight": p for n, p in zip(("query", "key", "value"), projections, strict=True)
        }
        # The softmax cancels the keys' bias, and its weights sum to one, so the values' bias passes through.
        query_bias, _, value_bias = ours.pop(f"{attention}Wqkv.bias").chunk(3)
        ours[f"{attention}out.bias"] += ours[f"{attention}out.weight"] @ value_bias
        ours[f"{attention}query.bias"] = query_bias
    if not any(ours[name].any() for name in ours if name.endswith("query.bias")):
        ours = {name: weight for name, weight in ours.items() if not name.endswith("query.bias")}
    _split_decoder(ours)
    ours.setdefault("decoder.out.bias", torch.zeros(len(ours["decoder.out.weight"])))
    if "encoder.layers.0.attention_norm.weight" not in ours:
        raise ValueError("it has layer norm, and routelab has batch and instance norm")

    # Lightning pickles the policy among the hyperparameters. A bare state_dict has none of this.
    policy = attributes(attributes(checkpoint.get("hyper_parameters")).get("policy"))
    decoder = attributes(attributes(policy.get("_modules")).get("decoder"))
    told = {"first_move": "chosen", "problem": policy.get("env_name"), "heads": decoder.get("num_heads")}
    told["logit_clip"] = policy.get("tanh_clipping")
    if told["problem"] not in (None, *_problems_by_shape(ours)):
        raise ValueError(f"routelab has no such network for {told['problem']!r}")
    is_pomo = not any(name.endswith("running_mean") for name in ours)
    told["norm"] = "instance" if is_pomo else "batch"
    # Its POMO keeps a weight for the graph's mean, and never uses it.
    uses_mean = decoder.get("use_graph_context")
    if uses_mean is None:
        told["query"] = None
        uses_mean = "q1" in assume["query"].split("+") if "query" in assume else not is_pomo
    if not uses_mean:
        del ours["decoder.q1.weight"]
    return ours, told


def _split_decoder(ours: Weights) -> None:
    """AM and rl4co join three projections of the nodes, and a TSP's first and current city."""
    projections = ours.pop("project_node_embeddings.weight").chunk(3)
    for name, weight in zip(("key", "value", "logit_key"), projections, strict=True):
        ours[f"decoder.{name}.weight"] = weight
    if "W_placeholder" in ours:
        ours["decoder.stand_ins"] = ours.pop("W_placeholder").view(2, -1)
        ours["decoder.q2.weight"], ours["decoder.q_last.weight"] = ours["decoder.q_last.weight"].chunk(2, 1)


def _problems_by_shape(ours: Weights) -> tuple[str, ...]:
    """Those whose policies have these weights, the usual one first."""
    width, features = ours["encoder.embedding.customer.weight"].shape
    depots, scalars = "encoder.embedding.depot.weight" in ours, ours["decoder.q_last.weight"].shape[1] - width
    wanted = (depots, features, scalars, "decoder.node_state.weight" in ours)
    # Other tools' networks for the variants have features of their own.
    problems = (NO_PLUGINS.problem(name) for name in NO_PLUGINS.parts_of("problem") if scalars <= 1)
    if names := [p.name for p in problems if (p.depots, p.features, p.scalars, p.has_node_values) == wanted]:
        return tuple(names)
    raise ValueError(f"routelab has no such network with {features} features and {scalars} scalars")


def _completed(tool: str, ours: Weights, told: dict[str, Any], assume: Mapping[str, Any]) -> Translation:
    """Adds what the weights' shapes tell, and assumes the rest. None in `told` is not told."""
    inner, width = ours["decoder.key.weight"].shape
    statistics = [name for name in ours if name.endswith("running_mean")]
    norms = ("batch",) if statistics else ("instance", "batch_no_track")
    choices = {
        "problem": _problems_by_shape(ours),
        "norm": norms if "encoder.layers.0.attention_norm.weight" in ours else ("none",),
    }
    settings = {key: value for key, value in told.items() if value is not None}
    assumed = [key for key, options in choices.items() if key not in settings and len(options) > 1]
    for key, options in choices.items():
        settings.setdefault(key, assume[key] if assume.get(key) in options else options[0])
    for key, usual in {"heads": HEADS, "logit_clip": LOGIT_CLIP}.items():
        assumed += [key] * (key not in settings)
        settings.setdefault(key, assume.get(key, usual))
    assumed += ["query"] * ("query" in told)
    if settings["heads"] < 1 or inner % settings["heads"]:
        raise ValueError(f"{settings['heads']} heads do not divide their width of {inner}")
    if settings["norm"].startswith("batch"):
        for norm in [name.removesuffix("weight") for name in ours if name.endswith("_norm.weight")]:
            ours.setdefault(f"{norm}running_mean", torch.zeros(width))
            ours.setdefault(f"{norm}running_var", torch.ones(width))
            ours.setdefault(f"{norm}num_batches_tracked", torch.tensor(0))
    settings |= {
        "query": "+".join(term for term in ("q1", "q2", "q_last") if f"decoder.{term}.weight" in ours),
        "regret": "decoder.regret_token" in ours,
        "width": width,
        "head_width": inner // settings["heads"],
        "layers": sum(name.endswith("expand.weight") for name in ours),
        "feed_forward": len(ours["encoder.layers.0.expand.weight"]),
        "attention_bias": "decoder.out.bias" in ours,
        "query_bias": "encoder.layers.0.attention.query.bias" in ours,
        "logit_keys": "projection" if "decoder.logit_key.weight" in ours else "embedding",
    }
    return Translation(tool, settings.pop("problem"), ours, settings, assumed)
