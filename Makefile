PYTHON ?= python3
BIN := .venv/bin

.PHONY: run gguf test lint installs

run: .venv/.app
	$(BIN)/python app.py $(ARGS)

# Always run, so that it can be repeated with other CMAKE_ARGS.
gguf: .venv/.app
	.ci/install-gguf $(BIN)/python

test: .venv/.dev .venv/.gguf
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.dev .venv/.gguf
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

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
