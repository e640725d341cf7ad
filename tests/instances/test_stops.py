"""A table of stops, as spreadsheets save it, is one instance or gets a message that names the cause."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.config.plugin_files import read_plugin
from routelab.config.registry import Registry
from routelab.errors import InputError
from routelab.instances.datasets import load_dataset

CLEAN = "name,x,y,demand\nDepot,0,0,0\nBäckerei,1230.5,0,1\nMill,-30,40.25,2\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def load(folder, text, problem="cvrp", capacity=2, name="stops.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return load_dataset(str(folder / name), problem=problem, capacity=capacity)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN.replace("\n", "\r\n").encode("cp1252"),
        GERMAN.replace("1230,5", "1.230,50"),
        GERMAN.replace("1230,5", "1\u202f230,5").replace("-30", "\u221230"),
        "sep=;\nMonday, all vans;;;\n;;;\n" + GERMAN.replace("\nMill", "\n;;;\nMill"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "\ufeff" + CLEAN.replace("\n", ",,\r"),
        CLEAN.replace("1230.5", '"1,230.5"').replace("name,x,y,demand", ' Name , X (km), "Y [km]",DEMAND'),
        CLEAN.replace("Depot,0,0,0", "Depot,0,0"),
        'demand,y,note,x,name\n0,0,,0,Depot\n1,0,"ring\ntwice",1.2305E+3,Bäckerei\n2.0,40.25,,-30,Mill',
    ],
    ids=range(10),
)
def test_every_way_of_saving_gives_the_same_stops(tmp_path, text):
    [part] = load(tmp_path, text).parts
    assert part.instances.coordinates.tolist() == [[[0, 0], [1230.5, 0], [-30, 40.25]]]
    assert part.instances.demand.tolist() == [[0, 1, 2]]
    assert (part.names, part.stop_names.names) == (["stops"], ["Depot", "Bäckerei", "Mill"])


@given(
    st.lists(st.tuples(st.integers(-(10**8), 10**8), st.integers(0, 999)), min_size=2, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.integers(0, 4),
)
def test_a_locales_numbers_are_read_exactly_or_refused(tmp_path_factory, points, separator, marks, decimals):
    def shown(value):
        return f"{value / 10**decimals:,.{decimals}f}".translate(str.maketrans(",.", marks))

    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "y"), *(map(shown, point) for point in points)])
    if (separator, marks, decimals) == (",", ".,", 0):
        return  # beside commas, 1.234 is taken as it stands
    try:
        [part] = load(tmp_path_factory.mktemp("stops"), text.getvalue(), "tsp", None).parts
    except InputError as error:
        assert "which may be" in str(error) and decimals in (0, 3)
    else:
        assert part.instances.coordinates[0].tolist() == [[v / 10**decimals for v in p] for p in points]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(".", ","), "line 3 has 5 fields, and the header 4"),
        (
            GERMAN.replace("1230,5", "1.230").replace("40,25", "40"),
            "line 3: x is '1.230', which may be 1.23 or 1230",
        ),
        (GERMAN.replace("40,25", "40.25"), "line 3: x is '1230,5', not a number"),
        (CLEAN.replace("-30", "#N/A"), "line 4: x is '#N/A'"),
        (CLEAN.replace("-30", ""), "line 4: x is blank"),
        (CLEAN.replace("0,1\n", "0,\n"), "line 3: demand is blank"),
        (CLEAN + "Total,1200.5,40.25,2\n", "line 5: the row 'Total' is no stop"),
        (CLEAN + CLEAN, "line 5: x is 'x'"),
        (CLEAN.replace("25,2", "25,3"), "node 'Mill': demand 3 is above the capacity 2"),
        (CLEAN.replace("Depot,0,0,0\n", ""), "node 'Bäckerei': the depot has demand 1"),
        (CLEAN.replace("demand", "Menge"), "a column named demand, and it has name, x, y, menge"),
        (CLEAN.replace("name", "X"), "2 columns give the x"),
        (CLEAN.replace("x,y", "lon,lat"), "project them"),
        ("instance,cost\n0,4\n", "give it as --reference"),
        ("x,y,demand,due date\n0,0,0,99\n1,1,1,9\n", "holds vrptw data, and the policy is for cvrp"),
        ("x,y,demand\n" + "1,1,0\n" * 2002, "2,001 customers"),
        ("name,x,y,demand\nBarn,1,1,\nDEPOT,0,0,0\n", "line 3: the depot must be the first row"),
    ],
    ids=range(17),
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"stops\.csv: .*{cause}"):
        load(tmp_path, text)


def test_demands_need_a_capacity_unless_one_tour_serves_all(tmp_path):
    with pytest.raises(InputError, match="give --capacity"):
        load(tmp_path, CLEAN, capacity=None)
    assert "not used: demand" in load(tmp_path, CLEAN, "tsp", None).notices[0]


def test_columns_give_a_problems_other_fields(tmp_path):
    text = "x,y,prize,limit\n0,0,,12\n3,4,2.5,\n0,9,1,\n"
    instances = load(tmp_path, text, "op", None).parts[0].instances
    assert (instances.prize.tolist(), instances.limit.tolist()) == ([[0, 2.5, 1]], [12])
    text = "x,y,demand,Ready time,Due date\n0,0,,,\n3,4,1,5,9\n0,9,1,,\n"
    assert load(tmp_path, text, "vrptw").parts[0].instances.closing.tolist() == [
        [float("inf"), 9, float("inf")]
    ]


def test_a_plug_ins_field_is_a_column(tmp_path):
    (tmp_path / "tolls.py").write_text(
        "from routelab.plugins import *\n\n\n@problem('tolled')\n"
        "class Tolled(Tsp):\n    fields = (Field('toll'),)\n"
    )
    (tmp_path / "stops.csv").write_text("x;y;Toll\n0;0;0\n3;4;1,5\n")
    registry = Registry((read_plugin(tmp_path / "tolls.py"),))
    dataset = load_dataset(str(tmp_path / "stops.csv"), None, "tolled", registry)
    assert dataset.parts[0].instances.toll.tolist() == [[0, 1.5]]
