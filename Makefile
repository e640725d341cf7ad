PYTHON ?= python3
STUDY ?= ablations/regret.yaml
BIN := .venv/bin

.PHONY: run test test-slow test-isolated lint

run: .venv/installed
	$(BIN)/python -m platform.launch $(STUDY)

test: .venv/testable
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-slow: .venv/testable
	$(BIN)/python -m pytest -m slow --ignore tests/cluster/isolated

# Real Ray nodes, Slurm and PostgreSQL, cut off from the network. Needs root: see docs/clusters.md.
test-isolated: .venv/installed
	unshare --net --pid --fork --mount-proc --kill-child \
		sh -c 'ip link set lo up && $(BIN)/python -m pytest -m slow $(or $(TESTS),tests/cluster/isolated)'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# A CUDA build of torch brings its own Triton. Beside a CPU build, the kernels' tests need the one that torch 2.13 pins.
.venv/testable: .venv/installed
	[ $$(uname) != Linux ] || $(BIN)/python -c 'import triton' 2>/dev/null \
		|| $(BIN)/python -m pip install --quiet triton==3.7.1
	touch $@
