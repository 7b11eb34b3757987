PYTHON ?= python3
PYTHON312 ?= python3.12
# Installs into the environment of the target. `PIP="uv pip"` is faster.
PIP ?= $(@D)/bin/pip
INSTALL = VIRTUAL_ENV=$(@D) $(PIP) install --quiet --no-compile --editable

.PHONY: demo test test-compilation lint

demo: .venv/installed
	.venv/bin/neural-assistant demo --workdir=runs/demo

test: .venv/installed-test
	.venv/bin/pytest -n 2 --dist=loadgroup

# Compiles for H100s and interprets the Hopper kernels. Needs Linux, but no GPU.
test-compilation: .venv-compilation/installed
	.venv-compilation/bin/python -m pytest tests/compilation tests/assistant/test_fused_attention.py \
		-k "compilation or hopper"

lint: .venv/installed-test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/installed: setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv-compilation/installed: setup.py pyproject.toml
	$(PYTHON312) -m venv .venv-compilation
	$(INSTALL) '.[compilation]'
	touch $@

.venv/installed-test: setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[test]'
	touch $@ .venv/installed
