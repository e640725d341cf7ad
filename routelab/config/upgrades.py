"""Points the errors that plug-ins of commit 03164af now meet to their upgrade steps."""

import re

UPGRADE = '(CHANGELOG.md, "Problem plug-ins")'
LOAD_AS_SCALARS = (
    "the context now holds (instance, trajectory, scalar) scalars where it held the load; pass"
    f" load[..., None], and read context.scalars[..., 0] {UPGRADE}"
)
# By what Python says.
_STEPS = {
    r"Context\b.*'load'": LOAD_AS_SCALARS,
    r"TspState.*'load'|no field (demand|capacity); .* are \[\]": (
        f"a TSP no longer has a dummy demand, capacity or load; count its cities with batch.nodes {UPGRADE}"
    ),
    r"(Batch.__new__|Instances.__init__)\(\)|unexpected field names: .*'(demand|capacity|load)'": (
        f"instances, batches and contexts now hold their problem's own fields {UPGRADE}"
    ),
}


def upgrade_step(error: Exception) -> str:
    """What to add to the error's message, if anything."""
    return next((f"; {step}" for sign, step in _STEPS.items() if re.search(sign, str(error))), "")
