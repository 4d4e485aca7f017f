# Shows that the scenarios can still fail, with planted faults and on real upstream regressions, and searches for more.
name: Sensitivity

on:
  schedule:
    - cron: "29 3 * * 3"
  workflow_dispatch:

permissions: {}

concurrency:
  group: sensitivity

defaults:
  run:
    shell: bash

jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        command:
          - faults
          - replay
          - search
          - faults torch=2.1.2 lightning=2.1.4 lightning/test_devices.py --simulate-gpus
    env:
      TORCHMATRIX_DISK_BUDGET: 12GB
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: pip install --editable .
      - name: Run it
        env:
          COMMAND: ${{ matrix.command }}
        run: |
          read -ra arguments <<< "$COMMAND"
          torchmatrix "${arguments[@]}" | tee output.txt
      - name: Show how it ended
        if: ${{ !cancelled() }}
        run: tail -n 60 output.txt | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY"

  harness:
    name: The harness's long tests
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
      - run: pip install nox
      - run: nox -s tests -- -m weekly

  slurm:
    name: On a SLURM with two nodes
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    container:
      image: python:3.11-bookworm # for Debian 12's SLURM
      options: --privileged # for network namespaces
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: apt-get update && apt-get install --yes --no-install-recommends iproute2
      - run: pip install nox
      - run: nox -s slurm
