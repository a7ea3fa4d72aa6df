PYTHON ?= python3
# The release that the tests' facts about torch were seen on.
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, which would each compile torch and us again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-oldest lint reference

demo: $(VENV)/.ready
	mkdir -p build/demo
	$(BIN)/autograd-bench ab --after-env ATEN_CPU_CAPABILITY=default --model-filter transformer \
		--task-filter vjp,jvp --api autograd --output build/demo/ab.json
	$(BIN)/autograd-bench report build/demo/ab.json --output build/demo/report.html

test: $(VENV)/.ready
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-newest:
	rm -rf build/newest
	$(MAKE) test VENV=build/newest TORCH=torch

# It has wheels up to Python 3.11, and was built for NumPy 1.
test-oldest:
	$(MAKE) test VENV=build/oldest TORCH="torch==2.0.1 'numpy<2'"

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference:
	$(PYTHON) -m venv build/reference
	build/reference/bin/pip install --quiet --editable '.[reference]'
	build/reference/bin/python -c 'import torchaudio, torchvision'
	build/reference/bin/pytest tests/models/test_reference.py

# pip would compile every file, of which a tenth are ever imported.
$(VENV)/.ready: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile $(TORCH) --editable '.[dev]'
	touch $@
