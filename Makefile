# Each target first creates or updates its environment. Those live outside the project, one set for
# each checkout, because Quarto walks every file below the project on every render.
HOME_OF_ENVS ?= $(HOME)/.cache/crashfreq-envs/$(firstword $(shell pwd | cksum))
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
ENV := $(HOME_OF_ENVS)/crashfreq
PEERS := $(HOME_OF_ENVS)/r-peers
FLOORS := $(HOME_OF_ENVS)/floors
LIVE := $(if $(filter conda,$(notdir $(CONDA))),--no-capture-output)
RUN := "$(CONDA)" run $(LIVE) --prefix "$(ENV)"

# $(call environment,PREFIX,FILES) builds PREFIX from the first file, afresh whenever any has changed.
define environment
	$(if $(CONDA),,$(error Install micromamba, mamba or conda first))
	@if ! cat $(2) | cmp -s - "$(1)/built-from"; then \
		rm -rf "$(1)" && \
		"$(CONDA)" env create --yes --prefix "$(1)" --file $(firstword $(2)) && \
		cat $(2) > "$(1)/built-from"; \
	fi
endef

.PHONY: site preview test lint suite floors bench env

site: env
	$(RUN) quarto render

preview: env
	$(RUN) quarto preview

test: lint floors suite

lint: env
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

suite: env
	$(RUN) pytest --nbval --numprocesses 2 --dist loadscope --durations 5

# The oldest Python and library versions that pyproject.toml allows.
floors: env
	$(call environment,$(FLOORS),tests/floors.yml pyproject.toml)
	$(RUN) uv pip install --quiet --python "$(FLOORS)" --resolution lowest-direct --editable .
	$(RUN) uv pip install --quiet --python "$(FLOORS)" pytest
	"$(CONDA)" run $(LIVE) --prefix "$(FLOORS)" pytest -q --disable-warnings tests/test_floors.py

bench: env
	$(call environment,$(PEERS),benchmarks/environment.yml)
	$(RUN) python -m pip install --quiet --editable ".[bench]"
	$(RUN) python -m benchmarks --rscript "$(PEERS)/bin/Rscript" $(JOBS)

env:
	$(call environment,$(ENV),environment.yml pyproject.toml)
	@echo "The environment is $(ENV)"
