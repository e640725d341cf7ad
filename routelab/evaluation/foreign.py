"""Translates the weights of AM, POMO and LCH-Regret into our names and settings."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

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
}
# Used only for distillation, by checkpoints from AMDKD.
_UNUSED = ("W_hidden.", "W_embed.")
# The weights do not tell how they divide into heads. All of POMO's released code uses this many.
POMO_HEADS = 8


def _renamed(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> Weights:
    renamed = {}
    for name, weight in weights.items():
        matches = ((re.match(rf"(?:{old})(?=\.|$)", name), new) for old, new in names.items())
        renamed[next((m.expand(new) + name[m.end() :] for m, new in matches if m), name)] = weight
    return renamed


def from_pomo(weights: Mapping[str, Tensor], heads: int = POMO_HEADS) -> tuple[Weights, dict[str, Any]]:
    used = {name: weight for name, weight in weights.items() if not name.startswith(_UNUSED)}
    ours = _renamed(used, _POMO_NAMES)
    return ours, _architecture(ours, heads) | {"first_move": "forced"}


def from_am(weights: Mapping[str, Tensor]) -> tuple[Weights, dict[str, Any]]:
    heads = len(weights["embedder.layers.0.0.module.W_query"])
    ours = _renamed(weights, _AM_NAMES)
    for name, weight in ours.items():
        if weight.dim() == 3:  # (head, input, output)
            ours[name] = weight.flatten(0, 1).T if ".out." in name else weight.mT.flatten(0, 1)
    projections = ours.pop("project_node_embeddings.weight").chunk(3)
    ours |= {
        f"decoder.{name}.weight": p
        for name, p in zip(("key", "value", "logit_key"), projections, strict=True)
    }
    if "W_placeholder" in ours:  # a TSP's context is the first city, then the current one
        ours["decoder.stand_ins"] = ours.pop("W_placeholder").view(2, -1)
        ours["decoder.q2.weight"], ours["decoder.q_last.weight"] = ours["decoder.q_last.weight"].chunk(
            2, dim=1
        )
    for name in [name for name in ours if name.endswith("running_mean")]:
        ours.setdefault(name.replace("running_mean", "num_batches_tracked"), torch.tensor(0))
    return ours, _architecture(ours, heads) | {"first_move": "chosen"}


def _architecture(ours: Weights, heads: int) -> dict[str, Any]:
    inner, width = ours["decoder.key.weight"].shape
    return {
        "query": "+".join(term for term in ("q1", "q2", "q_last") if f"decoder.{term}.weight" in ours),
        "regret": "decoder.regret_token" in ours,
        "width": width,
        "heads": heads,
        "head_width": inner // heads,
        "layers": sum(name.endswith("expand.weight") for name in ours),
        "feed_forward": len(ours["encoder.layers.0.expand.weight"]),
        "norm": "batch" if any(name.endswith("running_mean") for name in ours) else "instance",
        "attention_bias": "decoder.out.bias" in ours,
        "logit_keys": "projection" if "decoder.logit_key.weight" in ours else "embedding",
    }
