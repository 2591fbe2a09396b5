PYTHON ?= python3
BIN := .venv/bin
TYPED := build/typed
LAYERS := support ir translator kernels executor dygraph
# pip compiles the bytecode of a wheel, but not of an editable install.
COMPILE := $(BIN)/python -m compileall -q api $(LAYERS)
CASES := 100000

.PHONY: demo test test-cluster fuzz lint format docs

demo: .venv/installed
	$(BIN)/newir demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m 'not cluster'

test-cluster: .venv/installed-dev
	$(BIN)/python -m pip install -q -e '.[dask,mpi]'
	$(BIN)/pytest -q -m cluster tests/scale

fuzz: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz --cases $(CASES)

# mypy and import-linter need the layers really nested in `newir`, so they read a tree of links.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TYPED) && mkdir -p $(TYPED)/newir
	for path in api/* $(LAYERS); do ln -s "../../../$$path" $(TYPED)/newir/; done
	MYPYPATH=$(TYPED) $(BIN)/mypy -p newir
	PYTHONPATH=$(TYPED) $(BIN)/lint-imports --no-cache --no-logo
	PYTHONPATH=$(TYPED) $(BIN)/python scripts/import_cycles.py

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/installed-dev
	$(BIN)/newir ops --markdown > docs/ops.md
	$(BIN)/python scripts/stand_ins_page.py > docs/stand-ins.md
	NEWIR_UPDATE_DOCS=1 $(BIN)/pytest -q tests/manual/test_examples.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	$(COMPILE)
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	$(COMPILE)
	touch $@ .venv/installed
