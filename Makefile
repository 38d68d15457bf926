PYTHON ?= python3
BIN = .venv/bin

.PHONY: test lint demo package notebooks bench oldest arm

# Tests start many processes, and with PYTHONDONTWRITEBYTECODE each would compile the package anew.
test: .venv/test
	$(BIN)/python -m compileall -q xeinfold
	$(BIN)/pytest -n 2 --dist worksteal -q

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

demo: .venv/demo
	$(BIN)/python examples/demo.py

package:
	PYTHON=$(PYTHON) .ci/package

notebooks: .venv/test-torch
	$(BIN)/python notebooks/refresh.py

# A preset OpenBLAS core type would handicap the peer.
bench: .venv/bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

# The tests, on the lowest versions that the package and its users' extras declare.
EXTRAS ?= sql,torch
oldest:
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install -q -e ".[test]" $$($(PYTHON) -c "import tomllib; \
		project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*sum(map(project['optional-dependencies'].get, '$(EXTRAS)'.split(',')), project['dependencies']))" | sed 's/>=/==/g')
	.venv/oldest/bin/pytest -n 2 --dist worksteal -q $(ONLY)

arm: .venv/test
	.ci/arm

.venv/%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
