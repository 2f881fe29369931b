PYTHON ?= python3.14
BIN := .venv/bin
PEERS := build/peers
RELEASED := bd382a7
SIZES ?= full
QUICK = $(patsubst %,tests/test_%.py,adapt assessment compare evaluation labels layout names) tests/models tests/report
TIMINGS = -q --sizes $(SIZES) --benchmark-quiet

.PHONY: demo test quick lowest lint docs kernels gpu-check bench accuracy scaling

demo: .venv/.runtime
	$(BIN)/fastgda demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# The parts that most changes touch, without other processes or Triton's interpreter.
quick: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 -k "not gpu" $(QUICK)

docs: .venv/.dev
	$(BIN)/mkdocs build

# The tests on the oldest release of each dependency that pyproject.toml allows. It takes 8 GB.
lowest: build/lowest/.ready
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(CURDIR)/build/lowest/cache build/lowest/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Compile every Triton kernel for real GPUs, under the installed Triton and the oldest supported.
kernels: .venv/.dev build/triton-3.6
	$(call check-kernels,build/kernels,)
	$(call check-kernels,build/kernels-3.6,-DTRITON_DIR=$(CURDIR)/build/triton-3.6)

define check-kernels
cmake -S . -B $(1) -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python $(2)
cmake --build $(1) -j 2
ctest --test-dir $(1) --output-on-failure
endef

# Installs nothing: it uses the packages that the GPU machine's Python already has.
gpu-check:
	python3 tools/gpu_check.py

# PyGDA, torch-sparse and torch-scatter need compiled extensions, which are built for Python 3.12
# at the latest, so they get their own environment.
bench: .venv/.dev $(PEERS)/.ready
	$(BIN)/pytest benchmarks $(TIMINGS) -k "not test_aggregation and not test_round" --benchmark-json build/ops.json
	$(PEERS)/bin/python -m pytest benchmarks/test_edges.py benchmarks/test_adapt.py $(TIMINGS) -k "test_aggregation or test_round" --benchmark-json build/peers.json
	$(BIN)/python -m benchmarks.summary build/ops.json build/peers.json --plot build/speed.svg
	$(BIN)/python -m benchmarks.footprint start elliptic
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.calls
	mkdir -p build/released && git archive $(RELEASED) fastgda kernels | tar -x -C build/released
	$(BIN)/python -m benchmarks.against build/released

accuracy: .venv/.dev
	$(BIN)/python -m benchmarks.field
	$(BIN)/python -m benchmarks.labels
	$(BIN)/python -m benchmarks.families
	$(BIN)/python -m benchmarks.accuracy citation twitch airport --seeds 2
	$(BIN)/python -m benchmarks.accuracy graphcta baselines

# It writes about 70 GB of graphs to build/graphs.
scaling: .venv/.dev
	$(BIN)/python -m benchmarks.scaling sizes budgets ranks partition citation

.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install -e '.[dev]'
	touch $@

build/lowest/.ready: pyproject.toml
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/pip install -e '.[dev]' $$($(PYTHON) tools/lowest_versions.py)
	touch $@

build/triton-3.6: | .venv/.dev
	$(BIN)/pip install --no-deps --target $@ 'triton==3.6.*'

$(PEERS)/.ready:
	micromamba create -y -p $(CURDIR)/$(PEERS) -c conda-forge python=3.12 'pytorch=*=cpu*' pytorch_sparse pytorch_scatter pytorch_cluster pip
	$(PEERS)/bin/pip install torch-geometric pygda cvxpy lazy-loader pandas numba pyarrow rich safetensors pytest-benchmark
	touch $@
