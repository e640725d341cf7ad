"""The settings that others leave without a meaning. Arms must differ in something else."""

from routelab.config.parts import KINDS
from routelab.config.run import RunSettings

_ENCODER_KEYS = (
    "encoder",
    "heads",
    "head_width",
    "layers",
    "feed_forward",
    "norm",
    "attention_bias",
    "query_bias",
    "local_attention",
    "output_scale",
)
_DECODER_KEYS = ("query", "glimpse", "logit_bias", "logit_keys")


def unused_keys(settings: RunSettings) -> dict[str, str]:
    """The keys that nothing in this run reads, each with the reason."""
    train, uses = settings.train, settings.uses_built_in
    baseline, loss = f"with train.baseline {train.baseline}", f"with train.loss {train.loss}"
    rollout = ("rollout_epochs", "rollout_instances", "rollout_alpha")
    pointer, in_pointer = uses("policy", "pointer"), "in the pointer network"
    rules = [
        (not settings.model.regret, "without model.regret", "train", ("regret_weight", "count_undone")),
        (
            train.schedule not in ("cosine", "linear"),
            "unless train.schedule is cosine or linear",
            "train",
            ("warmup",),
        ),
        (
            not settings.grows,
            "unless train.start_size is below problem.size",
            "train",
            ("start_size", "growth"),
        ),
        (train.schedule != "wsd", "unless train.schedule is wsd", "train", ("warmup_steps", "cooldown")),
        (train.schedule != "steps", "unless train.schedule is steps", "train", ("milestones", "decay")),
        (uses("baseline", "pomo", "critic", "none"), baseline, "train", ("exponential_beta",)),
        (uses("baseline", "pomo", "critic", "none", "exponential"), baseline, "train", rollout),
        (settings.family("loss") != "preference", loss, "train", ("preference_alpha",)),
        (settings.family("loss") != "leader", loss, "train", ("leader_weight",)),
        (
            uses("loss", "preference"),
            f"{loss}, which uses no baseline",
            "train",
            ("baseline", "normalise_advantages", "exponential_beta", *rollout),
        ),
        (uses("encoder", "prenorm"), "with model.encoder prenorm", "model", ("norm",)),
        (pointer, in_pointer, "model", _DECODER_KEYS),
        (
            pointer and uses("baseline", "pomo", "rollout", "exponential", "none"),
            in_pointer,
            "model",
            _ENCODER_KEYS,
        ),
    ]
    unused = {f"{block}.{key}": why for holds, why, block, keys in rules if holds for key in keys}
    for part in settings.parts:  # the options of a part that is never asked
        block, key = KINDS[part.kind]
        if part.settings and (why := unused.get(f"{block}.{key}")):
            unused |= {f"{block}.options.{part.name}.{name}": why for name in part.settings.model_fields}
    return unused
