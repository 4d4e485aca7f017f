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
      contents: read
    env:
      SELECTORS: ${{ needs.plan.outputs.selectors }}
      # Pages refuses to choose between two artifacts of one name, and a re-run uploads a second.
      SITE: github-pages-${{ github.run_attempt }}
    outputs:
      complete: ${{ steps.check.outcome == 'success' && steps.site.outcome == 'success' }}
      site: ${{ env.SITE }}
      merged: ${{ steps.merged.outcome == 'success' }}
      earlier: ${{ steps.earlier.outputs.commit }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0 # for the branch gpu-results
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
      - name: Take in the results of earlier runs
        id: earlier
        if: ${{ !cancelled() }}
        run: |
          commit=$(git for-each-ref --format='%(objectname)' refs/remotes/origin/gpu-results)
          echo "commit=$commit" >> "$GITHUB_OUTPUT"
          if [[ -n "$commit" ]]; then
            mkdir earlier
            git archive "$commit" | tar --extract --directory earlier
            torchmatrix merge earlier --into results
          fi
      - name: Merge with the published results, and write the report
        id: merge
        if: ${{ !cancelled() }}
        run: |
          torchmatrix merge shards --into results --brief
          torchmatrix report results --out site
          cat site/report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Hand the results to the job that keeps them
        id: merged
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() && steps.earlier.outcome == 'success' && steps.merge.outcome == 'success' }}
        with:
          name: gpu-results
          path: |
            results/*_gpu-*.json
            !results/*_simulated-gpus*
          if-no-files-found: error
          overwrite: true
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        id: site
        if: ${{ !cancelled() && steps.merged.outcome == 'success' }}
        with:
          name: ${{ env.SITE }}
          path: site
          retention-days: 30 # as long as GitHub allows a re-run

  # An artifact expires, and a commit does not. This job can write, so it runs none of the project's or the cells' code.
  keep:
    name: Keep the results in the branch gpu-results
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.merged == 'true' && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: gpu-results
          path: ${{ runner.temp }}/kept
      - name: Commit the result files, and nothing else
        id: commit
        env:
          EARLIER: ${{ needs.report.outputs.earlier }}
        # On top of the commit that they were merged with, so that the push fails if a later run has been kept since.
        run: |
          git switch --quiet --orphan kept
          if [[ -n "$EARLIER" ]]; then git reset --soft "$EARLIER"; fi
          cp "$RUNNER_TEMP"/kept/torch-*_gpu-*.json .
          git add torch-*_gpu-*.json
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --quiet --allow-empty --message "Keep the results of run $GITHUB_RUN_ID"
      - name: Push
        id: push
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          git push origin HEAD:refs/heads/gpu-results

  # GitHub disables a public repository's schedules after 60 days without activity. See docs/runners.md.
  renew:
    name: Keep the schedule on
    if: github.event_name == 'schedule' && vars.GPU_RUNNER != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      actions: write # to enable this workflow
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh api --method PUT "repos/$GITHUB_REPOSITORY/actions/workflows/gpu.yml/enable"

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
