# Runs pull requests, also those from forks, so every job here must stay on a hosted runner.
name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  tests:
    name: Lint, types and the harness's tests
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: .ci/run

  cells:
    name: ${{ matrix.cell }} on ${{ matrix.simulated && 'simulated GPUs' || 'CPU' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        cell:
          - torch=1.13.1 lightning=1.9.5
          - torch=2.1.2 fairscale=0.4.13
          - torch=2.5.1 colossalai=0.5.0
          - torch=2.13.0 lightning=2.6.6
        include:
          - cell: torch=2.11.0 lightning=2.6.6
            simulated: true
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: pip install --editable .
      - name: Run the cell
        env:
          SELECTORS: ${{ matrix.cell }}
          TARGET: ${{ matrix.simulated && 'gpu-2 --simulate-gpus' || 'cpu-4' }}
        # A hosted runner's neighbours make its timings noise.
        run: |
          read -ra arguments <<< "$TARGET $SELECTORS"
          torchmatrix run "${arguments[@]}" -m "not timing"
      - name: Summarise
        if: ${{ !cancelled() }}
        run: |
          torchmatrix report runs --out site
          cat site/report.md >> "$GITHUB_STEP_SUMMARY"
