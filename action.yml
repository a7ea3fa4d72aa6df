name: autograd-bench
description: Times two builds of torch, or two revisions of your project, in turns, and keeps the table in the pull request

inputs:
  before:
    description: The old build, such as git:HEAD^, torch==2.12.1, a virtualenv or a snapshot
    required: true
  after:
    description: The new build; by default the job's own Python
    default: python
  arguments:
    description: Further flags of `autograd-bench ab`, quoted as in a shell
    default: ""
  fail-on:
    description: The verdicts that fail the step, and memory; empty for none
    default: slower,broken,differs
  name:
    description: Heads the table. Each name keeps a comment of its own
    default: autograd-bench
  token:
    description: For the comment, with `pull-requests` write permission; empty for no comment
    default: ${{ github.token }}

outputs:
  status:
    description: 0 if the gate passed, 1 for a bad verdict, 2 for bad input, 3 for a row that was not cleared
    value: ${{ steps.compare.outputs.status }}
  samples:
    description: The result file, which `autograd-bench compare` reads
    value: ${{ steps.compare.outputs.samples }}

runs:
  using: composite
  steps:
    # With a Python and an environment of its own, so that neither build is touched.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # Away from GitHub's own runners, this Python finds libpython only through the variable.
        if ! "$PYTHON" -c '' 2> /dev/null; then
          export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${PYTHON%/bin/*}/lib"
          echo "libraries=$LD_LIBRARY_PATH" >> "$GITHUB_OUTPUT"
        fi
        "$PYTHON" -m venv "$RUNNER_TEMP/autograd-bench"
        "$RUNNER_TEMP/autograd-bench/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: compare
      shell: bash
      # Through the environment, an input is never read as shell code.
      env:
        INPUT_BEFORE: ${{ inputs.before }}
        INPUT_AFTER: ${{ inputs.after }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_TOKEN: ${{ inputs.token }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
      run: |
        if [ -n "$LIBRARIES" ]; then export LD_LIBRARY_PATH="$LIBRARIES"; fi
        "$RUNNER_TEMP/autograd-bench/bin/python" "$GITHUB_ACTION_PATH/action/pull_request.py"
