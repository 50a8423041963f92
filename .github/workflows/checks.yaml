name: checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      matrix:
        include:
          - {python: "3.11", kubernetes: "1.34"}
          - {python: "3.13", kubernetes: "1.30"}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "${{ matrix.python }}"}
      - name: Install promtool and a registry
        run: sudo apt-get update -qq && sudo apt-get install -y -qq --no-install-recommends prometheus docker-registry
      - run: make lint
      - run: make docs
      - run: make test
        env: {KUBERNETES_VERSION: "${{ matrix.kubernetes }}"}
      - run: make dist

  end-to-end:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - run: make e2e-kind E2E="--runs 1 core released manifest template options quick-start"
