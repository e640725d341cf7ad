"""The console of every command."""

from rich.console import Console

PIPED_WIDTH = 1_000  # a log has no right edge


def plain_console() -> Console:
    """A console on which users' text is never read as markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    return console
