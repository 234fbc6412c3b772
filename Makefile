# Each target first creates or updates its environment under .conda/.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
ENV := $(CURDIR)/.conda/crashfreq
PEERS := $(CURDIR)/.conda/r-peers
LIVE := $(if $(filter conda,$(notdir $(CONDA))),--no-capture-output)
RUN := "$(CONDA)" run $(LIVE) --prefix "$(ENV)"

# $(call environment,PREFIX,FILE) builds it afresh, so that nothing dropped from FILE lingers.
define environment
	$(if $(CONDA),,$(error Install micromamba, mamba or conda first))
	rm -rf "$(1)"
	"$(CONDA)" env create --yes --prefix "$(1)" --file $(2)
endef

.PHONY: site preview test bench env

site: env
	$(RUN) quarto render

preview: env
	$(RUN) quarto preview

test: env
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) pytest --nbval --numprocesses 2 --dist loadgroup

bench: env .conda/r-peers/.ready
	$(RUN) python -m pip install --quiet --editable ".[bench]"
	$(RUN) python -m benchmarks --rscript "$(PEERS)/bin/Rscript" $(JOBS)

env: .conda/crashfreq/.ready

.conda/crashfreq/.ready: environment.yml pyproject.toml
	$(call environment,$(ENV),environment.yml)
	touch $@

.conda/r-peers/.ready: benchmarks/environment.yml
	$(call environment,$(PEERS),benchmarks/environment.yml)
	touch $@
