import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.errors import InputError
from routelab.instances.datasets import load_dataset

CLEAN = Path(__file__).with_name("box.vrp")
BOX = CLEAN.read_text()
DEPOT_THIRD = (
    BOX.replace("1 10 10\n2 40 10\n3 40 50", "1 40 10\n2 40 50\n3 10 10")
    .replace("1 0\n2 4\n3 6", "1 4\n2 6\n3 0")
    .replace("DEPOT_SECTION\n1", "DEPOT_SECTION\n3")
)


def load(folder, text, name="box.vrp"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return load_dataset(str(folder / name))


def test_the_policy_sees_a_shifted_and_uniformly_scaled_instance():
    [part] = load_dataset(str(CLEAN)).parts
    assert part.names == ["box"]
    assert part.instances.demand.tolist() == [[0, 4, 6, 1]]
    assert part.instances.coordinates[0, 2].tolist() == [40, 50]
    assert part.instances.unit_coordinates().tolist() == [[[0, 0], [0.75, 0], [0.75, 1], [0, 1]]]


@pytest.mark.parametrize(
    "text",
    [
        BOX.replace("\n", "\r\n"),
        BOX.replace(" ", "\t"),
        "\ufeff" + BOX.partition("paper\n")[2],
        BOX.replace(" : ", ": "),
        BOX.replace("\nEOF\n", ""),
        BOX.replace("\n", " \n\n"),
        BOX.lower(),
        BOX.replace("_SECTION", "_SECTION :"),
        BOX.replace("2 40 10\n3 40 50", "3 4e1 50.0\n2 40 10"),
        BOX.replace("paper", "GEOFF's NODE_COORD_SECTION, Grötschel").encode("latin1"),
        BOX.replace("CAPACITY : 10\n", "").replace("DEMAND", "CAPACITY : 10\nDEMAND"),
        DEPOT_THIRD,
        BOX.encode("utf-16"),
        BOX.replace("CAPACITY : 10", "CAPACITY : 10\nDISTANCE : 999999\nSERVICE_TIME : 10"),
        re.sub(r"(?m)^(TYPE|DIMENSION).*|DEPOT_SECTION[^E]*", "", BOX),
    ],
    ids=range(15),
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, text):
    assert load(tmp_path, text).digest == load_dataset(str(CLEAN)).digest


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("3 6", "3 11", "node 3: demand 11 is above the capacity 10"),
        ("3 6", "3 -6", "node 3: demand -6 is negative"),
        ("3 6", "3 1.5", "node 3: demand 1.5 is not a whole number"),
        ("1 0\n", "1 2\n", "the depot has demand 2"),
        ("3 40 50", "3 nan 50", "node 3: a coordinate is nan"),
        ("3 40 50", "3 1e300 50", "past the limit"),
        ("3 40 50", "3 40,5 50", "the row '3 40,5 50' is not"),
        ("3 40 50", "3 40", "the row '3 40' is not"),
        ("3 40 50", "2 40 50", "no row for node 3"),
        ("3 40 50\n", "", "has 3 rows but DIMENSION is 4"),
        ("DIMENSION : 4", "DIMENSION : 99999999999", "the limits are 1 and 2,000"),
        ("CAPACITY : 10", "CAPACITY : ten", "CAPACITY is 'TEN', not a number"),
        ("CAPACITY : 10", "CAPACITY : 10\nCAPACITY : 20", "CAPACITY is given twice"),
        ("CAPACITY : 10", "CAPACITY 10", "the line 'CAPACITY 10' is neither"),
        ("CAPACITY : 10", "CAPACITY : 10\nDISTANCE : 90", "node 3: no route can reach it"),
        ("EOF", "BACKHAUL_SECTION\n2\nEOF", "BACKHAUL_SECTION .* does not model"),
        ("TYPE : CVRP", "TYPE : VRPTW", "TIME_WINDOW_SECTION is missing"),
        ("TYPE : CVRP", "TYPE : PDPTW", "routelab reads TSP, CVRP"),
        ("CAPACITY : 10", "CAPACITY : 10\nVEHICLES : 2", "limits the number of vehicles"),
        (
            "EOF",
            "TIME_WINDOW_SECTION\n1 0 999\n2 0 99\n3 80 70\n4 0 99\nEOF",
            "node 3: its window closes at 70",
        ),
        ("EOF", "TIME_WINDOW_SECTION\n1 0 999\n2 0 29\n3 0 70\n4 0 99\nEOF", "node 2: no route can reach it"),
        ("TYPE : CVRP", "TYPE : TSP", "CAPACITY is no part of a plain TSP"),
        ("EUC_2D", "MAN_2D", "the supported ones are"),
        ("1\n-1", "1\n2\n-1", "lists 2 depots"),
        ("1\n-1", "5\n-1", "not a node from 1 to 4"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=rf"box\.vrp: .*{cause}"):
        load(tmp_path, BOX.replace(old, new))


def test_a_file_cut_anywhere_before_its_depot_is_refused(tmp_path):
    for end in range(BOX.index("1\n-1") + 1):
        with pytest.raises(InputError, match=r"box\.vrp"):
            load(tmp_path, BOX[:end])


def test_a_tsp_that_may_be_cut_inside_its_last_number_draws_a_notice(tmp_path):
    text = "TYPE: TSP\nDIMENSION: 2\nEDGE_WEIGHT_TYPE: ATT\nNODE_COORD_SECTION\n1 0 0\n2 30 40\n"
    assert load(tmp_path, text, "pair.tsp").notices == []
    assert "check that it is whole" in load(tmp_path, text[:-2], "pair.tsp").notices[0]


@given(st.data())
def test_a_damaged_file_is_refused_or_still_valid(tmp_path_factory, data):
    words = re.split(r"(\s+)", BOX)
    junk = st.sampled_from(["", ":", "-1", "0", "inf", "9" * 400, "EOF", "X_SECTION", "\n", "\0"])
    for _ in range(2):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(junk)
    with contextlib.suppress(InputError):
        instances = load(tmp_path_factory.mktemp("damaged"), "".join(words)).parts[0].instances
        assert np.isfinite(instances.coordinates).all()
        assert 0 <= instances.demand.min() <= instances.demand.max() <= instances.capacity[0]


@pytest.mark.parametrize(
    ("name", "cost", "rule"),
    [
        ("box", "182", "EUC_2D"),
        ("box", "181.20", "exact"),
        ("box", "181", "EUC_2D"),  # a wrong solution settles nothing
        ("Golden_9", None, "exact"),
    ],
)
def test_a_solution_settles_whether_its_set_rounds(tmp_path, name, cost, rule):
    if cost:
        (tmp_path / "box.sol").write_text(f"Route #1: 1\nRoute #2: 2 3\nCost {cost}\n")
    text = BOX.replace("2 40 10", "2 40.6 10")  # two legs of 30.6
    assert load(tmp_path, text, f"{name}.vrp").parts[0].instances.distance == rule
