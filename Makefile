PYTHON ?= python3
BIN := .venv/bin

demo: .venv/installed
	$(BIN)/sbi-abm fit sp500

test: .venv/dev-installed
	$(BIN)/pytest -n 2

lowest: .venv-lowest/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-lowest/numba .venv-lowest/bin/pytest -n 2

notebooks: .venv/dev-installed
	$(BIN)/pytest -m notebooks

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-installed
	$(BIN)/mkdocs build

outputs: .venv/dev-installed
	$(BIN)/python docs/refresh.py

checkpoints: .venv/installed
	for recipe in training/*.toml; do \
	  $(BIN)/sbi-abm train $$recipe -o checkpoints/$$(basename $$recipe .toml).safetensors --force || exit; done

benchmarks: .venv/dev-installed
	for name in simulation commands training sbibm smc search calibration methods recovery rich sequential brock_hommes several_series stepwise_nk learned real_markets forecasts; do \
	  $(BIN)/python -m benchmarks.$$name || exit; done

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev,docs]"
	touch $@

# Every lower bound in pyproject.toml as an exact version, torch apart.
.venv-lowest/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '"[][a-z0-9-]+>=[0-9.]+' pyproject.toml | grep -v torch | sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet -c constraints.txt -c .venv-lowest/pins.txt -e ".[dev]"
	touch $@

.PHONY: demo test lowest notebooks lint docs outputs checkpoints benchmarks
