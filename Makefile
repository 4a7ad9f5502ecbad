PYTHON ?= python3
NEWER_PYTHON ?= python3.13
BIN := .venv/bin
CHROMIUM ?= $(shell command -v chromium || command -v chromium-browser || command -v google-chrome)

# Chromium installs while the linters run. `make demo test` takes one thing at a time, as both install into .venv.
ifeq ($(filter demo,$(MAKECMDGOALS)),)
MAKEFLAGS += --jobs=2
endif

.PHONY: demo test test-newer lint browser

demo: .venv/installed-for-demo
	$(BIN)/soundsight demo

# Many tests start Python anew, and where PYTHONDONTWRITEBYTECODE is set each would compile the source again.
test: lint browser
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 2

# Reading and storing media need no torch, so it is not installed for the newer Python, and tests that use it are left out.
# Where python3.13 is not on the PATH: make test-newer NEWER_PYTHON=/path/to/python
test-newer: .venv-newer/installed
	PYTHONPATH="$(CURDIR)/src" .venv-newer/bin/pytest -q -n 2 --noconftest tests/media tests/data \
		$(patsubst %,--ignore tests/data/test_%.py,drives episodes losses spelling takes) \
		--deselect tests/data/test_review.py::test_commands_pass_the_track_on

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The page's tests drive Chromium: the one that is there, else the system's package for root, else Playwright's own.
browser: .venv/installed
ifeq ($(CHROMIUM),)
	if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium; \
	else \
		$(BIN)/playwright install chromium || { echo "Install Chromium, or set CHROMIUM to its path." >&2; exit 1; }; \
	fi
endif

# No extras. A torch that is there is kept; otherwise the tested one is preferred, where it has a build.
.venv/installed-for-demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip show --quiet torch 2>/dev/null \
		|| $(BIN)/pip install --quiet --constraint constraints.txt torch 2>/dev/null \
		|| echo "The tested torch cannot be had on this machine, so pip chooses another."
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all]"
	touch $@ .venv/installed-for-demo

.venv-newer/installed:
	$(NEWER_PYTHON) -m venv .venv-newer
	.venv-newer/bin/pip install --quiet --no-compile av filelock hypothesis lazy-loader numpy pebble pillow pillow-heif pyarrow \
		pydantic pytest pytest-xdist rich scipy
	touch $@
