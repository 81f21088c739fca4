PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-windows lint bench bench-detection

demo: .venv/has-base
	$(BIN)/mahal fit sample_data/train_features.npy sample_data/train_labels.npy -o .venv/demo.npz
	$(BIN)/mahal score sample_data/batch_features.npy -m .venv/demo.npz \
		--ids sample_data/batch_ids.txt --top 10 --format table

test: .venv/has-test
	$(BIN)/python -m pytest -n auto $(ARGS)

test-windows: | $(BIN)/python
	tests/windows/run -n 2 $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-tables
	$(BIN)/python benchmarks/speed.py $(ARGS)

bench-detection: .venv/has-base
	$(BIN)/python benchmarks/detection.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# has-tables, has-test and has-lint install the extra of that name.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.$(if $(filter base,$*),,[$*])'
	touch $@
