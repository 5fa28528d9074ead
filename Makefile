PYTHON ?= python3
BIN := .venv/bin
PROTOS := $(wildcard proto/zpdrl/v1/*.proto)
SERVICES := proto/zpdrl/v1/registry.proto proto/zpdrl/v1/teaching.proto
STUBS ?= proto

.PHONY: install demo test lint stubs check-stubs check-install chaos bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[learner,onnx,video,minatar,sb3,torchrl,hdf5,minari,dev]'
	touch $@

# Apart, so that the demo needs no compiler where Box2D has no wheel.
.venv/box2d: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[box2d]'
	touch $@

.venv-protos/installed: proto/requirements.txt
	$(PYTHON) -m venv .venv-protos
	.venv-protos/bin/pip install --quiet --requirement $<
	touch $@

.tools/grpcurl/installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/grpcurl --override-channels --channel conda-forge grpcurl
	touch $@

demo: install
	$(BIN)/zpdrl demo

test: .venv/box2d
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install check-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto

stubs: .venv-protos/installed
	PATH="$(CURDIR)/.venv-protos/bin:$$PATH" python -m grpc_tools.protoc -Iproto \
		--python_out=$(STUBS) --mypy_out=quiet:$(STUBS) $(PROTOS)
	.venv-protos/bin/python -m grpc_tools.protoc -Iproto --grpc_python_out=$(STUBS) $(SERVICES)

check-stubs:
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(MAKE) --silent stubs STUBS="$$fresh" && \
		diff --recursive --exclude='*.proto' --exclude=__pycache__ --exclude=__init__.py "$$fresh/zpdrl" proto/zpdrl

check-install: install
	.ci/check-install --demo

chaos: install
	ZPDRL_TEST_KILLS=200 $(BIN)/pytest --capture=no tests/registry/test_outages.py -k random_moments
	ZPDRL_TEST_KILLS=20 $(BIN)/pytest --capture=no tests/learner/test_eviction.py

.venv-reverb/installed .venv-buffers/installed: .venv-%/installed: benchmarks/%-requirements.txt
	python3.11 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

bench: install .venv-reverb/installed .venv-buffers/installed
	$(BIN)/python benchmarks/workloads.py
	$(BIN)/python benchmarks/replay.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/kernels.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/datasets.py --data pong --formats npz

bench-gpu: install
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU.")'
	$(BIN)/pytest tests/learner/test_capture.py
	$(BIN)/python benchmarks/training.py Pong --device cuda

-include k8s/k8s.mk
