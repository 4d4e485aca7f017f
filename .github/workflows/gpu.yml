# The only workflow that uses self-hosted runners. Never give it a trigger that a fork can cause.
# See docs/runners.md.
name: GPU

on:
  schedule:
    - cron: "17 2 * * 6"
  workflow_dispatch:
    inputs:
      selectors:
        description: The cells to run, such as "torch>=2.4 lightning". Empty for all.
        type: string
      target:
        description: gpu-1, gpu-2, gpu-4 or gpu-8. Empty for the repository's GPU_TARGET.
        type: string
      shards:
        description: The most jobs.
        type: string
        default: "6"

permissions: {}

concurrency:
  group: gpu

defaults:
  run:
    shell: bash

env:
  SELECTORS: ${{ inputs.selectors }}
  TARGET: ${{ inputs.target || vars.GPU_TARGET || 'gpu-2' }}
  SHARDS: ${{ inputs.shards || '6' }}
  WEEKS: ${{ vars.GPU_WEEKS || '6' }}

jobs:
  plan:
    name: Plan
    # A job would wait a day for a runner that does not exist. Without one, the schedule is skipped.
    if: vars.GPU_RUNNER != '' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      selectors: ${{ steps.plan.outputs.selectors }}
    steps:
      - name: Require a GPU runner
        id: require
        env:
          GPU_RUNNER: ${{ vars.GPU_RUNNER }}
        run: |
          if [[ -z "$GPU_RUNNER" || "$TARGET" != gpu-* ]]; then
            echo "::error::Set the variable GPU_RUNNER to a runner's label, and use a gpu-N target. See docs/runners.md."
            exit 1
          fi
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: pip install --editable .
      - name: Split the cells between jobs
        id: plan
        # GitHub cancels a job that has queued for a day, so each week takes only some of the torches.
        run: |
          if [[ "${GITHUB_EVENT_NAME:-}" == schedule ]]; then
            SELECTORS=$(torchmatrix plan "$TARGET" --turn "$(($(date +%s) / (7 * 86400) % WEEKS + 1))/$WEEKS")
          fi
          read -ra selectors <<< "$SELECTORS"
          matrix=$(torchmatrix plan --shards "$SHARDS" -- "$TARGET" "${selectors[@]}")
          printf '%s\n' "matrix=$matrix" "selectors=${selectors[*]}" >> "$GITHUB_OUTPUT"

  measure:
    name: Shard ${{ matrix.shard }}, torch ${{ matrix.torch }}
    needs: plan
    runs-on: [self-hosted, linux, "${{ vars.GPU_RUNNER }}"]
    timeout-minutes: 720
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      SELECTORS: ${{ needs.plan.outputs.selectors }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install --editable .
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Run the shard
        id: shard
        env:
          SHARD: ${{ matrix.shard }}
        # Status 3, no answer, is right for a shard of known-broken cells. The report's check tells it from a fault of
        # the machine, such as a missing GPU.
        run: |
          read -ra selectors <<< "$SELECTORS"
          torchmatrix run "$TARGET" "${selectors[@]}" --shard "$SHARD" --results runs || [[ $? == 3 ]]
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with:
          name: shard-${{ matrix.name }}
          path: runs/*.json
          if-no-files-found: error
          overwrite: true

  report:
    name: Merge and summarise
    needs: [plan, measure]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      actions: read # to fetch the results of earlier runs
      contents: read
    env:
      SELECTORS: ${{ needs.plan.outputs.selectors }}
      # Pages refuses to choose between two artifacts of one name, and a re-run uploads a second.
      SITE: github-pages-${{ github.run_attempt }}
    outputs:
      complete: ${{ steps.check.outcome == 'success' && steps.site.outcome == 'success' }}
      site: ${{ env.SITE }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: pip install --editable .
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: shard-*
          path: shards
      - name: Check that no shard, cell or GPU is missing
        id: check
        if: ${{ !cancelled() }}
        run: |
          read -ra selectors <<< "$SELECTORS"
          torchmatrix plan --shards "$SHARDS" --check shards -- "$TARGET" "${selectors[@]}" | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Fetch the results of earlier runs on main
        id: earlier
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
        # A fork's pull request can upload an artifact of this name, also from a branch called main.
        run: |
          run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=gpu-results&per_page=100" --jq '
            [.artifacts[] | select(.expired | not)] | sort_by(.created_at) | map(.workflow_run
              | select(.head_branch == "main" and .head_repository_id == .repository_id)) | last | .id // empty')
          if [[ -n "$run" ]]; then
            gh run download "$run" --name gpu-results --dir earlier
            torchmatrix merge earlier --into results
          fi
      - name: Merge with the published results, and write the report
        id: merge
        if: ${{ !cancelled() }}
        run: |
          torchmatrix merge shards --into results --brief
          torchmatrix report results --out site
          cat site/report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the results for the next run
        id: keep
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() && steps.earlier.outcome == 'success' && steps.merge.outcome == 'success' }}
        with:
          name: gpu-results
          path: results/*_gpu-*.json
          overwrite: true
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        id: site
        if: ${{ !cancelled() && steps.keep.outcome == 'success' }}
        with:
          name: ${{ env.SITE }}
          path: site
          retention-days: 30 # as long as GitHub allows a re-run

  publish:
    name: Publish to Pages
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.complete == 'true' && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write # to deploy the site
      id-token: write # to prove to Pages which workflow deploys
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        id: deploy
        with:
          artifact_name: ${{ needs.report.outputs.site }}
