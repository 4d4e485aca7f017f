# Checks a pull request that adds contributed results. Its files are only ever data: the code that runs is the base's.
name: Contribution

on:
  pull_request:
    paths: ["results/contributed/**"]

permissions: {}

concurrency:
  group: contribution-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  check:
    name: Check the contributed results
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      # This is the pull request's merge commit, whose first parent is the base.
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 2
          persist-credentials: false
      - name: Set the new files aside, and go back to the base
        id: take
        run: |
          mkdir "$RUNNER_TEMP/offered"
          added='^:000000 100(644|755) .* A$' named='^results/contributed/[A-Za-z0-9][A-Za-z0-9._-]*\.json$' count=0
          git diff --raw --no-renames -z HEAD^1 HEAD > "$RUNNER_TEMP/changes"
          while IFS= read -rd '' change && IFS= read -rd '' path; do
            if [[ ! $change =~ $added || ! $path =~ $named ]] || ((++count > 10)); then
              echo "::error::A contribution adds up to 10 result files to results/contributed/, and changes nothing else."
              exit 1
            fi
            git cat-file blob "HEAD:$path" > "$RUNNER_TEMP/offered/${path##*/}"
          done < "$RUNNER_TEMP/changes"
          git checkout --quiet --force HEAD^1
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: pip install --editable .
      - name: Check them, and show them
        id: check
        # A message may quote a file, and must not be read as a command to the runner.
        run: |
          echo "::stop-commands::$(openssl rand -hex 16)"
          torchmatrix merge --contributed "$RUNNER_TEMP/offered" --into "$RUNNER_TEMP/checked"
          torchmatrix report "$RUNNER_TEMP/checked" --out site
          cat site/report.md >> "$GITHUB_STEP_SUMMARY"
