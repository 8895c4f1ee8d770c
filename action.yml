name: flue
description: Run an agent file, the coding agent or an eval, and give its envelope as an output.

inputs:
  command:
    description: run, code or eval.
    default: run
  agent:
    description: The path of the agent file, for run and eval.
    default: ""
  message:
    description: The message. It may be anyone's text. For eval, it is the template of the messages.
    default: ""
  data:
    description: The creation data, as JSON.
    default: ""
  args:
    description: More arguments, one on each line and without quotes. Never put a stranger's text here.
    default: ""
  allow-pending:
    description: With true, a run that waits for approval does not fail the step.
    default: "false"
  bubblewrap:
    description: With false, the isolated shell is not set up. Setting it up needs sudo.
    default: "true"
  extras:
    description: The extras to install flue with, such as postgres,otel.
    default: ""
  python-version:
    description: The Python that flue runs on. Later steps keep their own.
    default: "3.13"

outputs:
  outcome:
    description: completed, waiting (for approval), failed, aborted or error.
    value: ${{ steps.flue.outputs.outcome }}
  envelope:
    description: The envelope, as one line of JSON. For eval, it is the report without its cases.
    value: ${{ steps.flue.outputs.envelope }}
  envelope-file:
    description: The path of a file with the whole envelope or report.
    value: ${{ steps.flue.outputs.envelope-file }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    # From this checkout and never by name, since the package named flue on PyPI is someone else's.
    # -I keeps the modules in the workspace, which may be a stranger's, from being imported.
    - name: Install flue
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/flue"
        "$RUNNER_TEMP/flue/bin/python" -I -m pip install --quiet --constraint "$GITHUB_ACTION_PATH/.ci/constraints.txt" \
          "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    # Ubuntu 24.04 lets a program make a user namespace only if its AppArmor profile says so.
    - name: Set up bubblewrap
      if: runner.os == 'Linux' && inputs.bubblewrap == 'true'
      shell: bash
      run: |
        if ! command -v bwrap >/dev/null; then
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
        fi
        if ! bwrap --unshare-all --ro-bind / / true 2>/dev/null; then
          echo "abi <abi/4.0>, profile bwrap $(command -v bwrap) flags=(unconfined) { userns, }" | sudo apparmor_parser --replace
          bwrap --unshare-all --ro-bind / / true
        fi

    # The inputs go through the environment. An expression inside `run` would be run as shell code.
    - id: flue
      name: Run flue
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_AGENT: ${{ inputs.agent }}
        INPUT_MESSAGE: ${{ inputs.message }}
        INPUT_DATA: ${{ inputs.data }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_ALLOW_PENDING: ${{ inputs.allow-pending }}
      run: exec "$RUNNER_TEMP/flue/bin/python" -I "$GITHUB_ACTION_PATH/scripts/github_action.py"
