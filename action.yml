name: torchmatrix
description: Test a project across versions of PyTorch, compare its training on two stacks, or check its requirements.

inputs:
  command:
    description: test, compare or check.
    default: test
  arguments:
    description: The command's arguments. Quotes group words as in a shell, and nothing is expanded.
    default: ""
  working-directory:
    description: Where the command runs.
    default: .

outputs:
  status:
    description: 0, good; 1, bad; 2, bad input; 3, no answer. The step fails unless it is 0.
    value: ${{ steps.torchmatrix.outputs.status }}

runs:
  using: composite
  steps:
    - name: Install torchmatrix
      shell: bash
      # In an environment of its own, so that the job's stays as it is.
      run: |
        python3 -m venv "$RUNNER_TEMP/torchmatrix"
        "$RUNNER_TEMP/torchmatrix/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Run torchmatrix
      id: torchmatrix
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
      run: |
        "$RUNNER_TEMP/torchmatrix/bin/python" -m torchmatrix.cli.action
