PYTHON ?= python3
BIN := .venv/bin
TOOL := $(BIN)/python -m tests.support.tools
VERSION := $(shell cut -d'"' -f2 webhookd/version.py)
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Tests and benchmarks start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo test-unit test coverage soak lint tools e2e e2e-kind bench catalogues generate docs

run: .venv/runtime ## Serve the examples on loopback, with no cluster
	$(BIN)/webhookd serve examples/policies

demo: .venv/demo ## A Python policy outlives webhookd, on a real API server on loopback
	@$(BIN)/python -m scripts.demo

test-unit: .venv/dev ## The tests that need no other program
	$(BIN)/pytest -n auto tests/unit

test: tools ## Unit tests, and tests against a real kube-apiserver
	$(BIN)/pytest -n 4 --dist loadgroup $(TESTS)

coverage: tools ## `make test`, and then the lines of webhookd/ that no process ran; needs Python 3.12 or later
	rm -rf build/lines && mkdir -p build/lines
	$(BIN)/python -m tests.support.line_recorder install
	RECORD_LINES_IN=$(CURDIR)/build/lines $(MAKE) test
	$(BIN)/python -m tests.support.line_recorder report build/lines

soak: tools ## The same tests at full length, one at a time; prints the figures in the docs
	SOAK=1 $(BIN)/pytest --timeout 1500 $(TESTS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict webhookd
	$(BIN)/lint-imports --no-cache
	$$($(TOOL) actionlint)

tools: .venv/dev
	@$(TOOL) etcd kube-apiserver kubectl helm3 helm4 prometheus cosign crane >/dev/null

IMAGE ?= webhookd:$(VERSION)
e2e: tools ## A whole life on the throwaway cluster of KUBECONFIG
	$(BIN)/python -m tests.e2e --image $(IMAGE) $(E2E)

e2e-kind: tools ## The same on a new kind cluster, which is left running; needs Docker and kind
	$(BIN)/python -m tests.support.release .tools/released
	docker build --tag $(IMAGE) . && docker build --tag webhookd:released .tools/released
	kind create cluster --name webhookd-e2e --config tests/e2e/kind.yaml --kubeconfig .tools/kubeconfig
	kind load docker-image --name webhookd-e2e $(IMAGE) webhookd:released
	KUBECONFIG=$(CURDIR)/.tools/kubeconfig E2E_RELEASED_IMAGE=webhookd:released $(MAKE) e2e

bench: tools .venv/bench ## Against OPA, kopf, Kyverno and conftest
	$(BIN)/python -m bench $(BENCH)

catalogues: tools ## `import` against CATALOGUES: a clone of kyverno/policies, and one of gatekeeper-library
	$(BIN)/python -m tests.catalogues $(CATALOGUES)

generate: tools ## The files that are derived from others
	$(BIN)/python -m scripts.generate_library_index
	$(BIN)/python -m scripts.generate

docs: .venv/dev ## The manual as a site, in build/docs; a broken link or anchor fails it
	$(BIN)/mkdocs build --strict

include release.mk

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	@touch $@

.venv/demo: requirements-dev.txt .venv/runtime
	$(BIN)/python -m pip install --quiet -c requirements-dev.txt py-rattler
	@touch $@

.venv/dev: requirements-dev.txt requirements-keyless.txt requirements-tracing.txt .venv/runtime
	$(BIN)/python -m pip install --quiet -c requirements.txt -r requirements-dev.txt -r requirements-keyless.txt \
		-r requirements-tracing.txt
	@touch $@

.venv/bench: bench/requirements.txt .venv/runtime
	$(BIN)/python -m pip install --quiet -c requirements.txt -r bench/requirements.txt
	@touch $@
