# For a project that depends on torch: does this pull request slow it down?
name: Autograd speed

on: pull_request

permissions:
  contents: read
  pull-requests: write

# Or an older run could overwrite a newer one's comment.
concurrency:
  group: autograd-speed-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      # This checks out a merge commit, whose first parent is the base branch.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --extra-index-url https://download.pytorch.org/whl/cpu --editable . pytest
      - uses: OWNER/functional-autograd-benchmark@COMMIT
        with:
          before: git:HEAD^
          arguments: --pytest benchmarks/ # or --model bench.py --task-filter step
