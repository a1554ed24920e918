PYTHON ?= python3
BIN := .venv/bin
# Tests mostly wait for servers, so more processes than cores still help.
# Left to itself, xdist starts last the files with the fewest tests, which are the slowest.
# Several libraries bring pytest plugins that no test uses, and that each process would load.
PYTEST := $(BIN)/pytest --disable-plugin-autoload -p xdist -p hypothesispytest --dist loadfile --no-loadscope-reorder
# Tests start hundreds of processes, and each would otherwise compile the project again.
unexport PYTHONDONTWRITEBYTECODE
# What depends on the store or the broker, and so runs both ways.
CLUSTER_TESTS := tests/routing tests/reach_base/store tests/approvals tests/audit tests/registry/test_changes.py tests/reach_site/test_crashes.py
# These judge words and values, which are the same on every store.
CLUSTER_TESTS += $(addprefix --ignore tests/routing/,search/test_intent.py search/test_language_model.py \
	search/test_provider_formats.py calls/test_converted_parameters.py policy/test_rules.py results/test_stages.py results/test_pages.py)

.PHONY: demo test test-cluster lint chaos bench soak bench-all screenshots lock

demo: .venv/installed  ## The sample shop, the API and the console
	$(BIN)/reach demo

test: .venv/installed-dev  ## On SQLite; what needs a missing server is skipped, with the reason
	$(PYTEST) --numprocesses 3

test-cluster: .venv/installed-dev  ## On PostgreSQL and Redis, with every call going to a worker
	REACH_TEST_CLUSTER=1 $(PYTEST) --numprocesses 2 $(CLUSTER_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	REACH_HOME=$$(mktemp -d) sh -c '$(BIN)/reach makemigrations --check --dry-run && $(BIN)/reach check --fail-level WARNING; s=$$?; rm -r $$REACH_HOME; exit $$s'

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos $(CHAOS)

bench: .venv/installed-dev  ## The ratios to the peers, beside their targets. PEERS="embedded sql" runs only those parts
	$(BIN)/python -m benchmarks.peers $(PEERS)

soak: .venv/installed-dev
	$(BIN)/python -m benchmarks.soak

bench-all: bench soak
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.imports
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.files
	$(BIN)/python -m benchmarks.history
	$(BIN)/python -m benchmarks.console
	$(BIN)/python -m benchmarks.access_previews
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.search_calibration
	$(BIN)/python -m benchmarks.search_intent
	$(BIN)/python -m benchmarks.workflows
	$(BIN)/python -m benchmarks.disk

screenshots: .venv/installed-dev
	$(BIN)/python -m docs.screenshots

lock: .venv/installed-dev
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev \
		-c requirements.lock -o requirements-dev.lock

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	@touch $@

.venv/installed-dev: requirements-dev.lock .venv/installed
	$(BIN)/pip install --quiet --requirement requirements-dev.lock --editable client
	@touch $@
