"""The files that come with routelab: studies, search spaces, report scripts and the `platform` commands."""

from pathlib import Path


def shipped_folder() -> Path:
    """routelab_shipped/ beside an installed package, or else the root of the checkout."""
    beside = Path(__file__).parents[1]
    return beside / "routelab_shipped" if (beside / "routelab_shipped").is_dir() else beside


def attach_platform_commands() -> None:
    """Let the standard `platform` module find launch, report and submit. The .pth file calls this."""
    import platform

    platform.__path__ = [str(shipped_folder() / "platform")]
