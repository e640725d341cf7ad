"""Optimal single tours from SCIP, which is given subtour elimination constraints as it breaks them.

The variables are x_e, the uses of edge e, followed by y_i, whether node i is visited:

    minimise    length_weight * sum(d_e x_e) + sum(penalty_i (1 - y_i))
    subject to  x(edges at i) = 2 y_i,  y_0 = 1,  the length limit,  the quota,
                x(edges within S) <= y(S) - y_k  for each set S without node 0, and k in S.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyscipopt import LP, SCIP_PARAMSETTING, SCIP_RESULT, Conshdlr, Model, quicksum

from routelab.solvers.models import SingleTour
from routelab.solvers.subtour_cuts import violated_sets

# Costs are scaled to at most this, far above SCIP's tolerances whatever the data's unit.
LARGEST_COST = 1000
TOLERANCE = 1e-6

Values = NDArray[np.float64]  # (variable,)


class _Row(NamedTuple):
    """coefficients . variables <= bound, or = bound."""

    columns: NDArray[np.int64]
    coefficients: Values
    bound: float = 0
    equality: bool = False

    @classmethod
    def of(cls, edges: Any, nodes: Any, bound: float = 0, equality: bool = False) -> "_Row":
        dense = np.concatenate([edges, nodes], dtype=np.float64)
        columns = np.flatnonzero(dense)
        return cls(columns, dense[columns], bound, equality)

    def slack(self, values: Values) -> float:
        return float(self.bound - self.coefficients @ values[self.columns])


class _Program:
    """The tours that visit a node besides node 0."""

    def __init__(self, model: SingleTour) -> None:
        self.model, self.nodes = model, len(model.distances)
        self.tails, self.heads = np.triu_indices(self.nodes, 1)
        lengths, self.edges = model.distances[self.tails, self.heads], len(self.tails)
        optional, nothing = not model.visits_all, np.zeros(self.nodes)
        costs = np.r_[model.length_weight * lengths, nothing if model.penalties is None else -model.penalties]
        self.costs = costs * (LARGEST_COST / (abs(costs).max() or 1))
        self.lower = np.r_[0 * lengths, 1, np.full(self.nodes - 1, not optional)]
        # A tour with one customer uses its edge twice.
        self.upper = np.r_[1 + (self.tails == 0) * (optional or self.nodes == 2), nothing + 1]
        self.rows = [
            _Row.of((self.tails == node) | (self.heads == node), -2 * visit, equality=True)
            for node, visit in enumerate(np.eye(self.nodes))
        ]
        if model.length_limit < math.inf:
            self.rows.append(_Row.of(lengths / (model.length_limit or 1), nothing, model.length_limit > 0))
        if model.prizes is not None and model.quota and optional:
            self.rows.append(_Row.of(0 * lengths, -model.prizes / model.quota, -1))

    def cuts(self, values: Values) -> list[_Row]:
        """Rows that `values` breaks and every tour keeps."""
        used, visits = self._matrix(values), values[self.edges :]
        if subtours := [self._subtour_row(members, visits) for members in violated_sets(used, visits)]:
            return subtours
        if not _is_whole(values) or self.model.allows(self.tour(values)):
            return []
        # This tour passes a limit by less than SCIP's tolerance, so it is ruled out by name.
        uses = values[: self.edges].round()
        return [_Row.of(uses, 0 * visits, float(uses @ uses) - 1)]

    def tour(self, values: Values) -> list[int]:
        used, tour = self._matrix(values) > 0.5, [0]
        while True:
            used[:, tour[-1]] = False
            if not used[tour[-1]].any():
                return tour
            tour.append(int(used[tour[-1]].argmax()))

    def objective(self, tour: list[int]) -> float:
        used = np.zeros((self.nodes, self.nodes))
        used[tour, np.roll(tour, -1)] = 1
        uses = (used + used.T)[self.tails, self.heads]
        return float(self.costs @ np.r_[uses, np.isin(np.arange(self.nodes), tour)])

    def _matrix(self, values: Values) -> NDArray[np.float64]:
        used = np.zeros((self.nodes, self.nodes))
        used[self.tails, self.heads] = used[self.heads, self.tails] = values[: self.edges]
        return used

    def _subtour_row(self, members: NDArray[np.bool_], visits: Values) -> _Row:
        """Given the degrees, the row can be written on either side of the cut. The smaller is sparser."""
        side = members if members.sum() <= self.nodes / 2 else ~members
        weights = -1.0 * side
        weights[np.argmax(visits * members)] += 1
        return _Row.of(side[self.tails] & side[self.heads], weights)


def optimal_tour(
    model: SingleTour, heuristic: Callable[[], list[int]], branches: int
) -> tuple[list[int], bool]:
    """The best tour within that many nodes of the search tree, and whether it is proven optimal.

    `heuristic` gives a feasible tour to beat. It is called only if the linear relaxation is not a tour.
    """
    program = _Program(model)
    relaxation = _relax(program)
    if relaxation is None:
        tour, proven = heuristic(), True
    elif _is_whole(relaxation[0]):
        tour, proven = program.tour(relaxation[0]), True
    else:
        tour, proven = _branch(program, *relaxation, heuristic(), branches)
    stay_home = model.allows([0]) and model.cost([0]) < model.cost(tour)
    return [0] if stay_home else tour, proven


def _is_whole(values: Values) -> bool:
    return bool(abs(values - values.round()).max() < 10 * TOLERANCE)


def _relax(program: _Program) -> tuple[Values, Values] | None:
    """The linear relaxation's solution and reduced costs, if it has any. Its cuts join the program."""
    lp = LP()
    lp.addCols(
        [[]] * len(program.costs), *(each.tolist() for each in (program.costs, program.lower, program.upper))
    )
    added, first = program.rows, len(program.rows)
    while added:
        lp.addRows(
            [list(zip(row.columns.tolist(), row.coefficients.tolist(), strict=True)) for row in added],
            [row.bound if row.equality else -lp.infinity() for row in added],
            [row.bound for row in added],
        )
        lp.solve()
        if not lp.isPrimalFeasible():
            return None
        values = np.array(lp.getPrimal())
        added = program.cuts(values)
        program.rows = program.rows + added
    program.rows[first:] = [row for row in program.rows[first:] if row.slack(values) < TOLERANCE]
    return values, np.array(lp.getRedcost())


def _branch(
    program: _Program, relaxed: Values, reduced_costs: Values, start: list[int], branches: int
) -> tuple[list[int], bool]:
    scip = Model()
    scip.hideOutput()
    # SCIP does not see the rows to come, so it must draw no conclusion from their absence.
    scip.setPresolve(SCIP_PARAMSETTING.OFF)
    scip.setParams(
        {"misc/allowstrongdualreds": False, "misc/allowweakdualreds": False, "misc/usesymmetry": 0}
    )
    # Its general heuristics and cuts cost more time here than they save.
    scip.setHeuristics(SCIP_PARAMSETTING.OFF)
    scip.setSeparating(SCIP_PARAMSETTING.OFF)
    scip.setParams({"separating/zerohalf/freq": 5, "branching/pscost/priority": 100_000})
    scip.setParams({"limits/totalnodes": branches, "misc/catchctrlc": False})
    scip.setObjlimit(to_beat := program.objective(start))
    # A variable whose reduced cost exceeds the gap keeps its value in every better tour. Most edges go.
    fixed = abs(reduced_costs) > to_beat - program.costs @ relaxed + TOLERANCE
    lower, upper = (np.where(fixed, relaxed.round(), bound) for bound in (program.lower, program.upper))
    variables = {
        column: scip.addVar(vtype="I", lb=lower[column], ub=upper[column], obj=program.costs[column])
        for column in np.flatnonzero(upper > 0).tolist()
    }
    for column in variables.keys() & range(program.edges, len(upper)):
        scip.chgVarBranchPriority(variables[column], 1)  # which nodes to visit decides most
    handler = _Subtours(program, variables)
    scip.includeConshdlr(
        handler,
        "subtours",
        "",
        sepapriority=100_000,
        enfopriority=-1,
        chckpriority=-2_000_000,
        sepafreq=1,
        needscons=False,
    )
    handler.add(program.rows, removable=False)
    # In the main thread Ctrl-C would be raised inside a callback, where SCIP takes it for an error.
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(scip.optimize).result()
        except BaseException:
            scip.interruptSolve()
            raise
    found = [program.tour(handler.values(scip.getBestSol()))] if scip.getNSols() else []
    proven = scip.getStatus() in ("optimal", "infeasible")  # infeasible: nothing beats the start
    return min([start, *found], key=program.model.cost), proven


class _Subtours(Conshdlr):  # type: ignore[misc]
    """SCIP calls the methods whose names start with `cons`."""

    def __init__(self, program: _Program, variables: dict[int, Any]) -> None:
        self.program, self.variables = program, variables

    def values(self, solution: Any = None) -> Values:
        """Of a solution, or else of the current linear program."""
        values = np.zeros(len(self.program.costs))
        values[list(self.variables)] = [
            self.model.getSolVal(solution, each) for each in self.variables.values()
        ]
        return values

    def add(self, rows: list[_Row], removable: bool = True) -> None:
        for row in rows:
            terms = zip(row.columns.tolist(), row.coefficients.tolist(), strict=True)
            total = quicksum(weight * self.variables[at] for at, weight in terms if at in self.variables)
            self.model.addCons(
                total == row.bound if row.equality else total <= row.bound, removable=removable
            )

    def _separate(self, otherwise: Any) -> dict[str, Any]:
        self.add(rows := self.program.cuts(self.values()))
        return {"result": SCIP_RESULT.CONSADDED if rows else otherwise}

    def conssepalp(self, *_: Any) -> dict[str, Any]:
        return self._separate(SCIP_RESULT.DIDNOTFIND)

    def consenfolp(self, *_: Any) -> dict[str, Any]:
        return self._separate(SCIP_RESULT.FEASIBLE)

    def consenfops(self, *_: Any) -> dict[str, Any]:
        return {"result": SCIP_RESULT.SOLVELP}

    def conscheck(self, constraints: Any, solution: Any, *_: Any) -> dict[str, Any]:
        broken = self.program.cuts(self.values(solution))
        return {"result": SCIP_RESULT.INFEASIBLE if broken else SCIP_RESULT.FEASIBLE}

    def conslock(self, *_: Any) -> None:
        pass
