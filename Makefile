PYTHON ?= python$(shell cat .python-version)

.PHONY: demo docs test lint benchmark

demo: .venv/installed
	.venv/bin/pdrscan demo

test: .venv-dev/installed
	OMP_NUM_THREADS=1 .venv-dev/bin/pytest --numprocesses auto --dist loadfile

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

docs: .venv-dev/installed
	.venv-dev/bin/python scripts/generate_api_reference.py

benchmark: .venv-dev/installed
	.venv-dev/bin/python benchmarks/speed.py $(PHOTOGRAPHS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/pip install --quiet --editable '.[dev]'
	touch $@
