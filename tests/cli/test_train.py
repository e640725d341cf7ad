import signal
from pathlib import Path

from routelab.study.folder import RunFolder
from routelab.study.run_files import read_journal, read_record
from tests.study_fixtures import finish, start, wait_until

TRAIN = ["train", "run.yaml", "--threads", "1", "--out", "out"]
OUT = RunFolder(Path("out"))


def test_train_stores_one_run_and_refuses_to_mix_in_another(routelab):
    code, output = routelab(*TRAIN, "--seed", "4")
    assert (code, output.count("validation"), read_record(OUT).seed) == (0, 3, 4)
    weights = OUT.policy.read_bytes()
    assert "validation" not in routelab(*TRAIN, "--seed", "4")[1]
    code, output = routelab(*TRAIN, "--set", "train.lr=0.5")
    assert (code, "seed 4, not 0; train.lr 0.001, not 0.5" in output) == (2, True)
    assert routelab("launch", "tiny.yaml", "--out", "out")[0] == 2
    OUT.record.write_text("")
    code, output = routelab(*TRAIN)
    assert (code, "run.json: damaged" in output) == (2, True)
    assert OUT.policy.read_bytes() == weights


def test_divergence_exits_1_with_its_reason(routelab):
    code, output = routelab(*TRAIN, "--set", "train.lr=1e30")
    assert (code, "diverged" in output, read_record(OUT).status) == (1, True, "failed")


def test_ctrl_c_leaves_a_checkpoint(workplace):
    process = start(*TRAIN, "--set", "budget.seconds=300")
    wait_until(lambda: read_journal(OUT), process)
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    assert (read_record(OUT).status, Path("out/checkpoint.pt").exists()) == ("interrupted", True)
