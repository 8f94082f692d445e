PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
# uv finds or fetches the Python in .python-version. It is installed into .uv if it is missing.
SYSTEM_UV := $(shell command -v uv)
UV := $(or $(SYSTEM_UV),.uv/$(SCRIPTS)/uv)
INSTALL := $(UV) pip install --system-certs --python .venv --compile-bytecode \
	--only-binary :all: --no-binary panochange --editable

PAGE := panochange/survey/page

.PHONY: demo test lint weights

demo: .venv/installed
	$(BIN)/panochange demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.13 ci --error-on-warnings --config-path $(PAGE) $(PAGE)

# PANOCHANGE_DATA names the directory of real data that docs/results.md lists.
weights: .venv/installed
	$(BIN)/panochange train $(PANOCHANGE_DATA)/camvid --method classes \
		--out panochange/weights/classes.safetensors --overwrite
	$(BIN)/panochange train $(PANOCHANGE_DATA) --method debris \
		--out panochange/weights/debris.safetensors --overwrite
	$(BIN)/python -m panochange.training.volume panochange/weights/volume.safetensors
	for method in accurate fast; do \
		$(BIN)/panochange train $(PANOCHANGE_DATA)/pcd/TSUNAMI --method $$method --steps 1400 \
			--drive $(PANOCHANGE_DATA)/pandaset/panoramas --photos $(PANOCHANGE_DATA)/amsterdam-single \
			--cutouts $(PANOCHANGE_DATA)/camvid --streets 24 \
			--out panochange/weights/$$method.safetensors --overwrite || exit; \
	done

.uv/$(SCRIPTS)/uv:
	$(PYTHON) -m venv .uv
	.uv/$(SCRIPTS)/python -m pip install --only-binary :all: uv

.venv/created: .python-version | $(UV)
	$(UV) venv --system-certs --clear --no-project --python $(shell cat .python-version) .venv
	touch $@

.venv/installed: pyproject.toml .venv/created | $(UV)
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml .venv/created | $(UV)
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed
