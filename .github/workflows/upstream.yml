# Sweeps each library's main branch against its newest release, so that a change is seen before it is released.
# The job runs that branch's code, and so can only read.
name: Upstream

on:
  schedule:
    - cron: "17 5 * * 5"
  workflow_dispatch:

permissions: {}

concurrency:
  group: upstream

defaults:
  run:
    shell: bash

jobs:
  sweep:
    name: ${{ matrix.repository }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include:
          - { library: lightning, repository: Lightning-AI/pytorch-lightning }
          - { library: transformers, repository: huggingface/transformers }
          - { library: transformers, repository: huggingface/peft }
          - { library: accelerate, repository: huggingface/accelerate }
          - { library: deepspeed, repository: deepspeedai/DeepSpeed }
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: pip install --editable .
      - name: Compare the branch with the release
        env:
          RELEASE: torch=latest ${{ matrix.library }}=latest
          BRANCH: git+https://github.com/${{ matrix.repository }}
        run: torchmatrix diff --run --verbose "$RELEASE" "$BRANCH" | tee output.txt
      - name: Show the changes
        if: ${{ !cancelled() }}
        run: head -c 500000 output.txt | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY"
