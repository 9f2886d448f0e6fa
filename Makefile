PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= .peers

.PHONY: bench demo install test lint

demo: install
	$(BIN)/server demo

install: $(VENV)/.server

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev $(foreach peer,monai nvflare tiatoolbox,$(PEERS)/$(peer)/.installed)
	PYTHONPATH=benchmarks $(BIN)/python -m speed $(PARTS) --peers $(PEERS) $(if $(COHORT),--cohort $(COHORT))

# TIAToolbox needs an older PyTorch. The other peers run on fedpath's own libraries.
$(PEERS)/tiatoolbox/.installed: | $(BIN)/pip
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install tiatoolbox==2.1.3 pydantic cachetools simplejpeg
	touch $@

$(PEERS)/%/.installed: | $(VENV)/.dev
	$(BIN)/python -m venv $(@D)
	echo $(abspath $(VENV))/lib/*/site-packages > $$(echo $(@D)/lib/*/site-packages)/libraries.pth
	$(@D)/bin/pip install $(if $(filter monai,$*),monai==1.6.2,nvflare==2.9.0)
	$(if $(filter monai,$*),$(@D)/bin/pip install cucim-cu12==26.6.0)
	$(if $(filter monai,$*),$(@D)/bin/pip install --no-deps --ignore-installed flwr==1.42.0)
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedpath needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[server]'
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[server,dev]'
	touch $@ $(VENV)/.server
