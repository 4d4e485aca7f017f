# New releases run in a job that can only read. The job that can write runs none of their code.
name: Update

on:
  schedule:
    - cron: "43 4 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: update

defaults:
  run:
    shell: bash

jobs:
  measure:
    name: Find new releases, and run their cells
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    permissions:
      contents: read
    env:
      TORCHMATRIX_DISK_BUDGET: 12GB
    outputs:
      proposal: ${{ steps.proposal.outcome }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: pip install --editable .
      - name: Add and lock the new cells
        id: update
        run: |
          mkdir proposal
          torchmatrix update --write --cells proposal/cells.txt | tee proposal/update.txt
          if [[ -s proposal/cells.txt ]]; then echo "new=true" >> "$GITHUB_OUTPUT"; fi
      - name: Run them
        id: run
        if: steps.update.outputs.new
        timeout-minutes: 320
        # A red cell is news, so the others still run. Status 3 is a cell that is broken in a known way.
        run: |
          status=0
          while read -ra selectors; do
            torchmatrix run cpu-8 "${selectors[@]}" --results runs < /dev/null || [[ $? == 3 ]] || status=1
          done < proposal/cells.txt
          exit "$status"
      - name: Probe the imports of the new releases
        if: ${{ !cancelled() && steps.update.outputs.new }}
        timeout-minutes: 20
        run: torchmatrix probe
      - name: Merge the results
        id: merge
        if: ${{ !cancelled() && steps.update.outputs.new }}
        run: |
          torchmatrix merge runs --into results --brief
          torchmatrix report results --out site --readme
          cat site/report.md >> "$GITHUB_STEP_SUMMARY"
          git add requirements results README.md docs/grid.svg
          git diff --cached > proposal/changes.patch
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        id: proposal
        if: ${{ !cancelled() && steps.merge.outcome == 'success' }}
        with:
          name: proposal
          path: proposal
          overwrite: true

  propose:
    name: Open a pull request
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.proposal == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open the pull request
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: proposal
          path: ${{ runner.temp }}/proposal
      - name: Commit the matrix, the locks and the results, and nothing else
        id: commit
        run: |
          git apply --index --include='requirements/*' --include='results/*.json' --include=README.md \
            --include=docs/grid.svg "$RUNNER_TEMP/proposal/changes.patch"
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message 'Measure new releases'
      - name: Push, and open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          OUTCOME: ${{ needs.measure.result }}
        run: |
          branch="update/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          gh auth setup-git
          git push origin "HEAD:refs/heads/$branch"
          {
            echo "The run of the new cells ended in $OUTCOME: $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
            echo
            sed 's/^/    /' "$RUNNER_TEMP/proposal/update.txt"
          } | gh pr create --head "$branch" --base "$GITHUB_REF_NAME" --title 'Measure new releases' --body-file -
