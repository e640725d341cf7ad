"""routelab init"""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from routelab.errors import InputError
from routelab.shipped import shipped_folder

PATTERNS = (
    "ablations/**/*.yaml",
    "search_spaces/**/*.yaml",
    "reports/*.py",
    "examples/*.py",
    "examples/*.yaml",
)


def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where they go.")] = Path()) -> None:
    """Copy the shipped studies, spaces, examples and scripts. Existing files are kept."""
    root = shipped_folder()
    for source in sorted(path for pattern in PATTERNS for path in root.glob(pattern)):
        target = folder / source.relative_to(root)
        if target.exists():
            print(f"kept  {target}")
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        except OSError as error:
            raise InputError(f"{target}: cannot write it: {error.strerror}") from None
        print(f"wrote {target}")
    print(f"Next, in {folder.resolve()}: python -m platform.launch ablations/regret.yaml")
