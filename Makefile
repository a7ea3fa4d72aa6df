PYTHON ?= python3
# The release that the tests' facts about torch were seen on.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test test-slow lint reference

demo: .venv/.ready
	mkdir -p build/demo
	$(BIN)/autograd-bench run --quick --output build/demo/before.txt > /dev/null
	$(BIN)/autograd-bench run --quick --output build/demo/after.txt > /dev/null
	$(BIN)/autograd-bench compare build/demo/before.txt build/demo/after.txt

# The tests start hundreds of processes, which PYTHONDONTWRITEBYTECODE would have each compile us.
test: .venv/.ready
	$(BIN)/python -m compileall -q autograd_bench models
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

test-slow: .venv/.ready
	$(BIN)/pytest -m slow

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference:
	$(PYTHON) -m venv build/reference
	build/reference/bin/pip install --quiet --editable '.[reference]'
	build/reference/bin/python -c 'import torchaudio, torchvision'
	build/reference/bin/pytest tests/test_reference.py

# pip would compile on one core, and the packages' own tests too. Some files need a newer Python.
.venv/.ready: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile '$(TORCH)' --editable '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/|/testing/_internal/.*/' .venv/lib || true
	touch $@
