import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from routelab.instances.distances import distances
from routelab.solvers.two_opt import TwoOpt


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=9))
def test_no_reversal_shortens_the_result_even_where_cities_coincide(cities):
    points = 100.0 * np.array(cities)
    matrix = distances(points[:, None], points[None], "EUC_2D").astype(np.int64)
    tour = TwoOpt(matrix).improve(list(range(len(cities))))
    assert tour[0] == 0 and sorted(tour) == list(range(len(cities)))
    reversals = [tour[:i] + tour[i:j][::-1] + tour[j:] for j in range(len(tour) + 1) for i in range(j)]
    assert min(matrix[t, np.roll(t, 1)].sum() for t in reversals) == matrix[tour, np.roll(tour, 1)].sum()
