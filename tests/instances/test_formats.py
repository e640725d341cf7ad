"""Files as the field's tools write them, and as its libraries hand them out."""

import bz2
import gzip
import io
import lzma
import pickle
import shutil
import tarfile
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
import vrplib

from routelab.config.run import ProblemSettings
from routelab.errors import InputError
from routelab.evaluation.supplied import named_references, supplied_references
from routelab.instances import opening
from routelab.instances.datasets import data_fingerprint, load_dataset
from routelab.instances.generators import generate

CASES = Path(__file__).parents[1] / "cases"
BOW = CASES / "lkh-cvrp-tour" / "bow.vrp"
BOX = CASES / "rl4co-checkpoint" / "box.tsp"
JOSHI, LEHD = ((CASES / "text-sets" / name).read_text() for name in ("tsp4.txt", "vrp4.txt"))
SOLOMON = """TINY

VEHICLE
NUMBER     CAPACITY
  1         2

CUSTOMER
CUST NO.  XCOORD.   YCOORD.    DEMAND   READY TIME  DUE DATE   SERVICE   TIME

    0      0      0      0      0     99      0
    2      0.5    9      1     20     30      5
    1      3      4      1      0     10      5
    3      3      3      1      0     50      5
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path / ".cache"))
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def references(data, problem=None):
    notices = []
    found = supplied_references(load_dataset(data, problem=problem), notices)
    return [reference and pytest.approx(reference[0]) for reference in found], notices


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_is_read_whole_or_refused(suffix, module):
    content = module.compress(BOX.read_bytes())
    dataset = load_dataset(write(f"box.tsp.{suffix}", content))
    assert (dataset.names, dataset.digest) == (["box"], load_dataset(str(BOX)).digest)
    with pytest.raises(InputError, match="truncated or damaged"):
        load_dataset(write(f"box.tsp.{suffix}", content[:-9]))


def test_unpacking_stops_at_the_limit(monkeypatch):
    with pytest.raises(InputError, match="unpacked, it is past the limit of 16 MiB"):
        load_dataset(write("big.tsp.gz", gzip.compress(b" " * 2**20, 1) * 1000))
    monkeypatch.setattr(opening, "MAX_SET_BYTES", 100)
    with pytest.raises(InputError, match=r"set\.zip: unpacked, it is past the limit"):
        load_dataset(shutil.make_archive("set", "zip", CASES / "solutions-folder"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_a_folder(kind):
    archive = shutil.make_archive("set", kind, CASES / "solutions-folder")
    assert references(archive) == ([240], [])
    assert data_fingerprint(archive) == data_fingerprint(str(CASES / "solutions-folder"))


def test_tsplibs_archive_holds_compressed_instances_and_tours():
    files = {"box.tsp.gz": BOX.read_bytes(), "box.opt.tour.gz": b"TOUR_SECTION\n1\n2\n3\n4\n-1\n"}
    with tarfile.open("ALL_tsp.tar.gz", "w:gz") as tar:
        for name, content in files.items():
            tar.add(write(name, gzip.compress(content)))
    assert references("ALL_tsp.tar.gz") == ([140], [])


def test_an_archive_writes_nothing_outside_its_folder(tmp_path):
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("../../../../box.tsp", BOX.read_text())
    assert load_dataset("set.zip").parts[0].path.parent.name == "set.zip"
    assert not (tmp_path / "box.tsp").exists()


def test_a_zip_from_powershell_keeps_its_folders():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set\\", "")
        archive.writestr("set\\Instances\\bow.vrp", BOW.read_text())
        archive.writestr("set\\Solutions\\bow.sol", "Route #1: 1 2\nRoute #2: 3 4\nCost 240\n")
    assert references("set.zip") == ([240], [])


def test_a_zip_in_windows_own_compression_is_refused():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("box.tsp", BOX.read_text())
        archive.getinfo("box.tsp").compress_type = 9  # Deflate64
    with pytest.raises(InputError, match=r"set\.zip: .*unpack it yourself"):
        load_dataset("set.zip")


def test_a_folders_other_texts_are_neither_data_nor_part_of_its_key():
    write("set/C1.txt", SOLOMON)
    before = data_fingerprint("set")
    write("set/README.txt", "1 2 3 4 5 are the sizes"), write("set/costs.csv", "instance,cost\nC1,4\n")
    dataset = load_dataset("set")
    assert (dataset.names, dataset.refused, data_fingerprint("set")) == (["C1"], [], before)


@pytest.mark.parametrize(
    "text",
    [
        "TOUR_SECTION\n4 5 1 2 3 6\n-1\n-1\nEOF",  # LKH, from another start
        "TOUR_SECTION:\n1 2 3 -1\n1 4 5 -1\n-1\nEOF",  # tsplib95, with a tour for each route
        "bow, Cost: 0_240\nThe tours traveled by the 2 salesmen are:\n"
        "1 2 3 1 (#2)  Cost: 120\n1 4 5 1 (#2)  Cost: 120",
        "Instance name : bow\nAuthors : n/a\nSolution\nRoute 1 : 1 2\nRoute 2 : 3 4\n",  # SINTEF
        "Route #1: 1 2\nRoute #2: 3 4\nRoute #3:\nCost: 240000\n",  # PyVRP with --round_func exact
    ],
    ids=range(5),
)
def test_solutions_as_solvers_write_them(text):
    assert named_references(load_dataset(str(BOW)), Path(write("out.txt", text))) == [(240, "out.txt")]


def test_a_tour_follows_a_depot_that_is_not_the_first_node():
    moved = BOW.read_text().replace("1 0 0\n2 30 0", "1 30 0\n2 0 0").replace("1 0\n2 1", "1 1\n2 0")
    write("bow.vrp", moved.replace("DEPOT_SECTION\n1", "DEPOT_SECTION\n2"))
    write("bow.tour", "TOUR_SECTION\n1 3 6 4 5 2 -1")
    assert references("bow.vrp") == ([240], [])


def test_the_results_of_ams_scripts():
    dataset = load_dataset(write("set.txt", JOSHI * 2))
    result = (np.float32(1.4), np.array([0, 1, 2, 3]), 0.01)
    write("set-lkh.pkl", pickle.dumps(([result, result], 32)))
    assert [cost for cost, _ in named_references(dataset, Path("set-lkh.pkl"))] == pytest.approx([1.4, 1.4])
    write("set-lkh.pkl", pickle.dumps(([result, None], 32)))
    with pytest.raises(InputError, match="no cost for instance 1"):
        named_references(dataset, Path("set-lkh.pkl"))


def test_text_sets_may_mix_sizes_and_give_the_depots_demand():
    triangle = "0 0 3e-1 0 0.3 0.4 output 1 3 2 1 \r\n"
    assert references(write("a.txt", "\ufeff" + JOSHI + "\n" + triangle)) == ([1.4, 1.2], [])
    assert references(write("b.txt", LEHD.replace("\n", "\r") + LEHD.replace("demand,", "demand,0,"))) == (
        [2.4, 2.4],
        [],
    )


@pytest.mark.parametrize("line", [JOSHI, LEHD])
def test_a_cut_line_gives_no_wrong_reference(line):
    for end in range(1, len(line) - 1):
        try:
            costs, _ = references(write("set.txt", line + line[:end]))
        except InputError as error:
            assert "line 2" in str(error)
        else:
            assert costs[1] in (None, costs[0].expected)


def test_a_tour_that_only_counts_the_cities_is_no_reference():
    angles = np.linspace(0, 6, 30)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    tour = " output " + " ".join(map(str, [*range(1, 31), 1])) + "\n"
    lines = [" ".join(map(str, p.ravel())) + tour for p in (ring, np.random.default_rng(0).permutation(ring))]
    assert [cost is None for cost in references(write("set.txt", "".join(lines)))[0]] == [False, True]


def test_lehds_copies_of_the_libraries_keep_names_and_optima():
    lines = [["box", "140", *map(str, [0, 0, 30, 0, 30, 40, 0, 40])], ["huge", "9", *["1.5"] * 4002]]
    dataset = load_dataset(write("TSPlib.txt", "".join(f"{line}\n" for line in lines)))
    assert (dataset.names, dataset.digest) == (["box"], load_dataset(str(BOX)).digest)
    assert "huge: the instance has 2,001 cities" in dataset.refused[0]
    line = ["name", "bow", "depot", 0, 0, "customer", 30, 0, 30, 40, -30, 0, -30, -40]
    write("CVRPlib.txt", str([*line, "demand", 0, 1, 1, 1, 1, "capacity", 2, "cost", 240, "end"]))
    assert load_dataset("CVRPlib.txt").digest == load_dataset(str(BOW)).digest
    assert references("CVRPlib.txt") == ([240], [])


def test_elg_pickles_its_datasets_and_tsplib():
    points = torch.rand(3, 5, 2, generator=torch.Generator().manual_seed(0))
    write("val.pkl", pickle.dumps(Namespace(data=list(points), size=3), pickle.HIGHEST_PROTOCOL))
    assert np.array_equal(load_dataset("val.pkl").parts[0].instances.coordinates, points)
    write("box.pkl", pickle.dumps([np.array([[0, 0], [30, 0], [30, 40], [0, 40]]), 140]))
    assert references("box.pkl") == ([140], [])


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_read_as_torch_reads_them(zipped):
    base = torch.rand(4, 2, 6, generator=torch.Generator().manual_seed(0))
    for points in (base[1:].mT, base.mT.double(), base.mT.half(), base.mT.bfloat16()):
        torch.save({"node_xy": points}, "set.pt", _use_new_zipfile_serialization=zipped)
        assert np.array_equal(load_dataset("set.pt").parts[0].instances.coordinates, points.double())


def generated(problem):
    found = generate(ProblemSettings(name=problem, size=20), 0, "test", 0, 12)
    customers = {name: v[:, 1:] if v.ndim == 2 else v for name, v in found.fields.items()}
    return found, customers | {"depot": found.coordinates[:, 0], "points": found.coordinates[:, 1:]}


def assert_same(dataset, expected):
    [part] = dataset.parts
    assert part.instances.in_unit_square
    for name, values in part.instances.fields.items():
        assert np.allclose(values, expected.fields[name]), name


@pytest.mark.parametrize(
    ("problem", "policy", "record"),
    [
        ("op", "op", "prize limit"),
        ("spctsp", "spctsp", "penalty prize real_prize"),
        ("spctsp", "pctsp", "penalty prize real_prize"),
        ("cvrp", "sdvrp", "demand capacity"),
        ("ovrp", "ovrp", "demand capacity"),
        ("vrpl", "vrpl", "demand capacity limit"),
    ],
)
def test_the_policys_problem_decides_how_a_record_is_read(problem, policy, record):
    expected, arrays = generated(problem)
    records = zip(*(arrays[name].tolist() for name in ["depot", "points", *record.split()]), strict=True)
    dataset = load_dataset(write("set.pkl", pickle.dumps(list(records))), problem=policy)
    assert dataset.problem == policy
    assert_same(dataset, expected)


def test_rl4cos_mtvrp_set_is_refused_by_a_policy_without_its_constraints():
    expected, _ = generated("mtvrp")
    arrays = {
        "locs": expected.coordinates,
        "demand_linehaul": expected.demand / 30,
        "demand_backhaul": expected.pickup / 30,
        "distance_limit": expected.limit[:, None],
        "time_windows": np.stack([expected.opening, expected.closing], axis=2),
        "service_time": expected.service,
        "open_route": expected.open[:, None],
    } | {
        name: np.full((12, 1), v)
        for name, v in [("vehicle_capacity", 1), ("capacity_original", 30), ("speed", 1)]
    }
    np.savez("set.npz", **{name: np.float32(values) for name, values in arrays.items()})
    assert_same(load_dataset("set.npz", problem="mtvrp"), expected)
    with pytest.raises(
        InputError, match=r"the policy is for vrptw: it has the field \w+, which the vrptw lacks"
    ):
        load_dataset("set.npz", problem="vrptw")


def test_a_closed_optimum_is_no_reference_for_open_routes():
    (
        shutil.copy(BOW, "."),
        write("optimal_values.txt", "bow : 240\n"),
        shutil.copy(BOW.with_suffix(".tour"), "."),
    )
    assert references("bow.vrp", "cvrp")[0] == [240]
    assert references("bow.vrp", "ovrp")[0] == [None]


def test_solomons_layout_and_vrplibs_give_one_instance():
    entries = {"NAME": "C101", "VEHICLES": 1, "CAPACITY": 2, "SERVICE_TIME": 5, "EDGE_WEIGHT_TYPE": "EUC_2D"}
    entries["NODE_COORD_SECTION"] = [[0, 0], [3, 4], [0.5, 9], [3, 3]]
    entries |= {"DEMAND_SECTION": [0, 1, 1, 1], "TIME_WINDOW_SECTION": [[0, 99], [0, 10], [20, 30], [0, 50]]}
    vrplib.write_instance("tiny.vrp", entries)
    assert load_dataset("tiny.vrp").digest == load_dataset(write("TINY.TXT", SOLOMON)).digest


def test_a_cvrp_set_is_not_taken_for_orienteering():
    _, arrays = generated("cvrp")
    records = zip(*(arrays[name].tolist() for name in ("depot", "points", "demand", "capacity")), strict=True)
    with pytest.raises(InputError, match="it holds cvrp data, and the policy is for op"):
        load_dataset(write("a.pkl", pickle.dumps(list(records))), problem="op")
    whole_prizes = [([0, 0], [[3, 4], [30, 40]], [1, 2], 20)]
    assert load_dataset(write("b.pkl", pickle.dumps(whole_prizes)), problem="op").problem == "op"


def test_lkhs_scale_leaves_no_rounding_to_whole_units():
    text = "SCALE : 1000\n" + BOX.read_text()
    dataset = load_dataset(write("a.tsp", text.replace("EUC_2D", "CEIL_2D")))
    assert dataset.parts[0].instances.distance == "exact"
    with pytest.raises(InputError, match="SCALE changes how ATT rounds"):
        load_dataset(write("b.tsp", text.replace("EUC_2D", "ATT")))


@pytest.mark.parametrize("name", ["costs.xlsx", "costs.parquet"])
def test_costs_that_are_not_text_are_refused_with_a_next_step(name):
    with pytest.raises(InputError, match=f"{name}: .*save them as CSV"):
        named_references(load_dataset(str(BOX)), Path(write(name, b"PK\3\4\0\x81")))


def test_lkh_and_pyvrp_list_backhauls_differently():
    text = BOW.read_text().replace("CVRP", "VRPB")
    listed = write("a.vrpb", text.replace("EOF", "BACKHAUL_SECTION\n3 5 -1\nEOF"))
    text = text.replace("3 1\n", "3 0\n").replace("5 1\n", "5 0\n")
    table = write("b.vrp", text.replace("EOF", "BACKHAUL_SECTION\n1 0\n2 0\n3 1\n4 0\n5 1\nEOF"))
    assert load_dataset(listed).digest == load_dataset(table).digest
    assert load_dataset(table).parts[0].instances.pickup.tolist() == [[0, 0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", "PK", "save its sheet as CSV"),
        ("a.par", "PROBLEM_FILE = a.vrp", "LKH's parameters"),
        ("a.sol", "Route #1: 1", "this file as --reference"),
        ("a.txt", "0 0\n1 1\n", "save a .csv with the columns x and y"),
        ("a.txt", "['../up', '4', '0', '0', '1', '1']", "the name '../up'"),
        (
            "a.txt",
            SOLOMON.replace("20     30", "31     30"),
            "node 2: its window closes at 30, before it opens",
        ),
        ("a.txt", SOLOMON.replace("0     10", "0     4"), "node 1: no route can reach it"),
        ("a.txt", SOLOMON[:-8], "CUSTOMER: the row '3 .*' is not the numbers"),
        ("a.pkl", pickle.dumps(io.StringIO()), "it holds a _io.StringIO"),
    ],
    ids=range(9),
)
def test_a_refusal_names_the_file_and_a_next_step(name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        load_dataset(write(name, content))
