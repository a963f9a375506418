# Each target sets up what it needs in .venv. PYTHON must be 3.11 or newer.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: example test test-unit test-e2e test-releases test-cgroup2 test-arm test-windows lint wheels

# pytest fails here on purpose, with status 1.
example: .venv/ready examples/resample/libresample.so
	cd examples/resample && { whydied run -- pytest -n2 || test $$? = 1; }

test: test-unit test-e2e

# Takes seconds, and starts no process.
test-unit: .venv/ready
	.venv/bin/pytest tests/unit

# Kills real processes.
test-e2e: .venv/ready
	.venv/bin/pytest tests/e2e -n3 --dist worksteal

# The probe on the oldest and the newest Python, pytest and xdist, and a free-threaded Python.
test-releases: .venv/ready
	.ci/releases oldest
	.ci/releases newest
	.ci/releases free-threaded

# In emulated machines. CONTRIBUTING.md lists what they need. ONLY is pytest's -k.
test-cgroup2: .venv/ready
	.venv/bin/python -m compileall -q src
	cd tests/platforms/linux && ../../../.ci/guest-run 'PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -v test_{cgroup2,older_kernel}.py -k "$(ONLY)"'

test-arm: .venv/ready
	.ci/test-arm -k "$(ONLY)"

# Under Wine. CONTRIBUTING.md lists what it needs.
test-windows:
	.ci/wine-python --install .
	cd tests/platforms/windows && ../../../.ci/wine-python -m pytest -v -k "$(ONLY)" </dev/null

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.ci/lint-c

# The files of a release, in dist/. zig compiles for an old glibc and for both machines, from any host.
wheels: .venv/ready
	.venv/bin/pip install --quiet hatchling 'ziglang==0.17.*'
	rm -rf dist
	WHYDIED_WHEEL=any .venv/bin/python -m build --no-isolation
	WHYDIED_WHEEL=x86_64 .venv/bin/python -m build --no-isolation --wheel
	WHYDIED_WHEEL=aarch64 .venv/bin/python -m build --no-isolation --wheel

.venv/ready: pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[dev]'
	touch $@

examples/resample/libresample.so: examples/resample/resample.cpp
	$(CXX) -g -O0 -shared -fPIC $< -o $@
