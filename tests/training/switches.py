"""One run for each method that can be switched on."""

SWITCHES = {
    "thinning": {"train": {"thinning": 0.1}},
    "preference": {"train": {"loss": "preference"}},
    "leader": {"train": {"loss": "leader"}},
    "muon": {"train": {"optimiser": "muon"}},
    "soap": {"train": {"optimiser": "soap"}},
    "linear": {"train": {"schedule": "linear"}},
    "clip_ratio": {"train": {"clip_ratio": 1.0}},
    "log_distance": {"model": {"logit_bias": "log_distance"}},
    "learned": {"model": {"logit_bias": "learned"}},
    "residual": {"model": {"glimpse": "residual"}},
    "mlp": {"model": {"glimpse": "mlp"}},
    "no norm": {"model": {"norm": "none"}},
    "prenorm": {"model": {"encoder": "prenorm"}},
    "geometric": {"model": {"features": "geometric"}},
    "output_scale": {"model": {"output_scale": 0.1}},
    "local_attention": {"model": {"local_attention": True}},
    "start_size": {"train": {"start_size": 4}},
    "sizes": {"problem": {"size": {"min": 5, "max": 9}}},
}
