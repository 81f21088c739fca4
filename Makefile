PYTHON ?= python3
BIN := .venv/bin
EMBED := .venv/embed
TORCH ?= torch==2.13.0

.PHONY: demo test test-embed test-windows lint bench bench-tables bench-detection

demo: .venv/has-base
	$(BIN)/mahal fit sample_data/train_features.npy sample_data/train_labels.npy -o .venv/demo.npz
	$(BIN)/mahal score sample_data/batch_features.npy -m .venv/demo.npz \
		--ids sample_data/batch_ids.txt --top 10 --format table

# The tests start mahal hundreds of times. Under PYTHONDONTWRITEBYTECODE each would compile it anew.
test: .venv/has-test
	$(BIN)/python -m compileall -q mahalcli
	$(BIN)/python -m pytest -n auto $(ARGS)

test-embed: $(EMBED)/ready
	$(EMBED)/bin/python -m pytest tests/embed $(ARGS)

test-windows: | $(BIN)/python
	tests/windows/run -n 2 $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-test
	$(BIN)/python benchmarks/speed.py $(ARGS)

bench-tables: .venv/has-test
	$(BIN)/python benchmarks/table_speed.py $(ARGS)

bench-detection: .venv/has-test
	$(BIN)/python benchmarks/detection.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# has-test and has-lint install the extra of that name.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.$(if $(filter base,$*),,[$*])'
	touch $@

# An environment of its own keeps torch away from the other tests.
$(EMBED)/ready: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(EMBED)
	$(EMBED)/bin/python -m pip install --quiet --disable-pip-version-check '$(TORCH)' \
		-e '.[embed,text]' hypothesis pytest
	touch $@
