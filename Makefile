PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint lab figures notebooks bench

run: .venv/installed
	$(BIN)/veilcap run $(ARGS)

test: .venv/installed
	$(BIN)/pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: .venv/installed
	$(BIN)/jupyter lab --notebook-dir=. notebooks/00_tour.ipynb $(ARGS)

figures: .venv/installed
	$(BIN)/veilcap figures -o figures $(ARGS)

notebooks: .venv/installed
	$(BIN)/python notebooks/tools/refresh_notebooks.py $(ARGS)

bench: .venv/installed runs/deface/installed
	$(BIN)/python tests/benchmarks/speed.py --deface runs/deface/bin $(ARGS)

runs/deface/installed: tests/benchmarks/deface.txt
	$(PYTHON) -m venv runs/deface
	runs/deface/bin/python -m pip install --quiet -r $<
	touch $@

.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@
