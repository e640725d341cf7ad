"""Finds the subtour elimination constraints that a solution of the linear or integer program breaks."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

VIOLATION = 1e-3
FLOW_UNIT = 100_000  # SciPy's flows are whole numbers


def violated_sets(used: NDArray[np.float64], visits: NDArray[np.float64]) -> list[NDArray[np.bool_]]:
    """Sets S without node 0 whose border is crossed less than 2 visits[k] times, for some k in S.

    `used` is (node, node) and symmetric.
    """

    def violated(members: NDArray[np.bool_]) -> bool:
        return bool(used[members][:, ~members].sum() < 2 * visits[members].max() - VIOLATION)

    count, labels = connected_components(sparse.csr_array(used > 1e-6), directed=False)
    apart = [labels == label for label in range(count) if label != labels[0]]
    return list(filter(violated, apart)) or list(filter(violated, _minimum_cuts(used, visits)))


def _minimum_cuts(used: NDArray[np.float64], visits: NDArray[np.float64]) -> list[NDArray[np.bool_]]:
    # No cut gains by passing through an edge that is fully used, so such paths shrink to one node each.
    count, labels = connected_components(sparse.csr_array(used > 1 - 1e-6), directed=False)
    groups = labels == np.arange(count)[:, None]  # (group, node); node 0 is in group 0
    capacity = np.rint(groups @ used @ groups.T * FLOW_UNIT).astype(np.int32)
    np.fill_diagonal(capacity, 0)
    graph, wanted = sparse.csr_array(capacity), 2 * (groups * visits).max(axis=1) - VIOLATION
    cuts = []
    for source in np.argsort(-wanted, kind="stable"):
        if source == 0 or wanted[source] <= 0:
            continue
        flow = maximum_flow(graph, source, 0)
        if flow.flow_value < wanted[source] * FLOW_UNIT:
            residual = sparse.csr_array(capacity > flow.flow.toarray())
            inside = breadth_first_order(residual, source, return_predecessors=False)
            wanted[inside] = 0
            cuts.append(groups[inside].any(axis=0))
    return cuts
