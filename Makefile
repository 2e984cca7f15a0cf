PYTHON ?= python3
BIN := .venv/bin
# pytest would otherwise rewrite every installed package that brings a plugin.
PYTEST := OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m pytest -p xdist -p hypothesispytest \
	-n 2 --dist worksteal

.PHONY: run gguf ray test test-slow lint installs card-report

run: .venv/.app
	$(BIN)/python app.py $(ARGS)

# Always run, so that it can be repeated with other CMAKE_ARGS.
gguf: .venv/.app
	.ci/install-gguf $(BIN)/python

ray: .venv/.app
	$(BIN)/pip install -e ".[ray]"

test: .venv/.dev .venv/.gguf
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.dev .venv/.gguf
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.dev .venv/.gguf
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

card-report: .venv/.dev
	$(BIN)/python -m benchmarks.card_report $(ARGS)

installs: | $(BIN)/pip
	$(BIN)/python .ci/installs.py $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.app: requirements.txt | $(BIN)/pip
	$(BIN)/pip install -r requirements.txt
	touch $@

.venv/.dev: pyproject.toml .venv/.app
	$(BIN)/pip install -e ".[dev]"
	touch $@

.venv/.gguf: pyproject.toml .ci/install-gguf .venv/.app
	.ci/install-gguf $(BIN)/python
	touch $@
