"""A table of reference costs gives each instance its own cost, or is refused."""

from pathlib import Path

import pytest

from routelab.config.scoring import ScoringSettings
from routelab.errors import InputError
from routelab.evaluation.references import reference_costs
from routelab.instances.datasets import load_dataset

BOX = Path(__file__).parents[1] / "instances" / "box.vrp"


@pytest.fixture
def read(tmp_path):
    def costs(text, data="standard:cvrp10"):
        (tmp_path / "costs.csv").write_bytes(text.encode())
        scoring = ScoringSettings(data=data, limit=3, reference=str(tmp_path / "costs.csv"))
        return reference_costs(load_dataset(data, 3), scoring).costs.tolist()

    return costs


@pytest.mark.parametrize(
    "text",
    [
        "instance,cost\n0,4.1\n1,4.2\n2,4.3\n",
        '\ufeff"Cost";"Instance";seconds\r\n4.2;1;9\r\n;;\r\n4.1;0;9\r\n4.3;2;9\r\n',
        "# optima\n0 : 4.1\n\n#1 : 7\n1: 4.2\n2 : 4.3\n3 : 9",
        "0\t4.1\n1\t4.2\n2\t4.3\n",
        "0  4.1\n1 4.2\n2 4.3\n",
        "# from HGS\n4.1\n# second night\n4.2\n4.3\n\n",
        "\ncost\n4.1\n4.2\n4.3\n",
        "cost,seconds,solver\n4.1,0.5,hgs\n4.2,1e-3,hgs\n4.3,0.7,hgs\n",
        "cost,\n4.1,\n4.2,\n4.3,\n",
        "instance;cost\r\n0;4,1\r\n1;4,2\r\n2;4,30\r\n",
        "sep=,\nHGS, one night\n,\ninstance,cost\n0,4.1\n1,4.2\n2,4.3\n",
        "row,cost\n0,4.1\n1,4.2\n2,4.3\n",
    ],
)
def test_the_layouts_of_a_table(read, text):
    assert read(text) == [4.1, 4.2, 4.3]


@pytest.mark.parametrize(
    "text",
    [
        "id,cost\n2,4.3\n0,4.1\n1,4.2\n",
        "instance_id,cost\n2,4.3\n0,4.1\n1,4.2\n",
        "Cost;Instance ID\n4.3;2\n4.1;0\n4.2;1\n",
        ",cost\n2,4.3\n0,4.1\n1,4.2\n",
        "\tcost\n2\t4.3\n0\t4.1\n1\t4.2\n",
        "Unnamed: 0,cost\n2,4.3\n0,4.1\n1,4.2\n",
        ",id,cost\n0,2,4.3\n1,0,4.1\n2,1,4.2\n",
        "id,cost\n2.0,4.3\n0.0,4.1\n1.000e+00,4.2\n",
    ],
)
def test_shuffled_rows_are_matched_by_their_ids(read, text):
    assert read(text) == [4.1, 4.2, 4.3]


@pytest.mark.parametrize(
    "cell", ["#N/A", "#DIV/0!", "#NV", "#WERT!", "#####", "", " ", '""', "(4.2)", "# 4.2"]
)
@pytest.mark.parametrize(("before", "line"), [("cost\n4.1\n", 3), ("cost\n", 2), ("", 1)])
def test_a_cell_without_a_cost_shifts_no_later_one(read, before, line, cell):
    with pytest.raises(InputError, match=rf"costs\.csv: line {line}: "):
        read(f"{before}{cell}\n4.3\n4.4\n4.5\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,cost\n1,4.1\n2,4.2\n3,4.3\n", "numbers instances from 0"),
        ('"","cost"\n"1",4.1\n"2",4.2\n"3",4.3\n', "numbers instances from 0"),
        ("id,cost\n0,4.1\n2,4.3\n3,4.4\n", "no cost for instance 1"),
        ("id,cost\nc,4.3\na,4.1\nb,4.2\n", "names like 'c'"),
        ("problem,cost\n2,4.3\n0,4.1\n1,4.2\n", "line 1: the column 'problem' may say which instance"),
        (",file,cost\n0,c.vrp,4.3\n1,a.vrp,4.1\n2,b.vrp,4.2\n", "line 1: the column 'file' may say"),
        ("cost,cost\n4.1,5\n4.2,5\n4.3,5\n", "line 1: .* one `cost`"),
        ("cost,id\n4.1,0\n#N/A,1\n4.3,2\n4.4,3\n", "line 3: the cost '#N/A'"),
        ("cost,seconds\n4.1,0.5\n,\n4.3,0.5\n4.4,0.5\n", "line 3: ',' stands where a cost should"),
    ],
)
def test_an_ambiguous_table_is_refused(read, text, cause):
    with pytest.raises(InputError, match=rf"costs\.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,3.5\n", "no cost for instance 1"),
        ("0;3,500\n1;4,000\n", "line 1: the cost is '3,500', which may be 3500 or 3.5"),
        ("instance,cost\n0,3,5\n", "line 2 has 3 fields"),
        ("0,3.5\n1,nan\n", "line 2: the cost 'nan'"),
        ("0,3.5\n1,0\n", "line 2: the cost '0'"),
        ("0,3.5\n1,4\n0,5\n", "line 3: 0 has two different costs"),
    ],
)
def test_a_broken_table_is_refused(read, text, cause):
    with pytest.raises(InputError, match=rf"costs\.csv: .*{cause}"):
        read(text)


def test_two_instances_of_one_name_do_not_share_a_cost(read, tmp_path):
    for folder, corner in (("a", "3 40 50"), ("b", "3 90 90")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "box.vrp").write_text(BOX.read_text().replace("3 40 50", corner))
    assert read("a/box.vrp : 180\nb/box.vrp : 290\n", str(tmp_path)) == [180, 290]
    with pytest.raises(InputError, match=r"both a/box\.vrp and b/box\.vrp"):
        read("box : 180\n", str(tmp_path))
