BIN := .venv/bin

.PHONY: install constraints generate demo test lint acceptance gpu

# Does nothing if .venv is up to date. PYTHON names an interpreter to try before those on the PATH.
install:
	@infra/environment.sh install

# Moves constraints.txt to the latest release of each library. Run the tests before committing it.
constraints:
	infra/environment.sh constraints

# Rewrites docs/settings.md from the specs, and jobs/paper from the methods that `reproduce` runs.
generate: install
	$(BIN)/python docs/generate.py

demo: install
	$(BIN)/oneshot demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Long runs on real data; see docs/contributing.md.
acceptance: install
	$(BIN)/pytest -m acceptance -s

# Every test that uses a GPU, then every benchmark. PORTRAITS holds a folder of photos for each person.
gpu: install
	$(BIN)/pytest tests/nn tests/ntuple tests/recognize tests/train/test_gpu.py tests/test_on_a_gpu.py tests/tag/test_real_files.py
	$(BIN)/oneshot bench all $(or $(PORTRAITS),$(ONESHOT_TEST_ASSETS)/data/lfw/photos) --device cuda $(BENCH_OPTIONS)
