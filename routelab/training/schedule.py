"""Learning rates as a function of the budget used and the steps taken, so that they need no state."""

import math

from routelab.config.run import TrainSettings


def learning_rate(settings: TrainSettings, progress: float, steps: float = 0) -> float:
    if settings.schedule == "wsd":
        rising = min(1, steps / settings.warmup_steps) if settings.warmup_steps else 1
        return settings.lr * rising * min(1, (1 - progress) / settings.cooldown)
    if settings.schedule == "steps":
        return settings.lr * settings.decay ** sum(progress >= milestone for milestone in settings.milestones)
    if settings.schedule in ("cosine", "linear") and progress < settings.warmup:
        return settings.lr * progress / settings.warmup
    if settings.schedule == "linear":
        return settings.lr * (1 - progress) / (1 - settings.warmup)
    if settings.schedule == "cosine":
        return (
            settings.lr * (1 + math.cos(math.pi * (progress - settings.warmup) / (1 - settings.warmup))) / 2
        )
    return settings.lr
