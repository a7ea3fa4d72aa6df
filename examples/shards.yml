# One `ab` over three runners. Each times both builds on its own share of the cases.
name: Autograd speed, in shards

on: workflow_dispatch

permissions:
  contents: read

env:
  BEFORE: torch==2.9.1
  AFTER: torch==2.13.0
  # From another repository: git+https://github.com/OWNER/functional-autograd-benchmark@COMMIT
  TOOL: .

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2, 3]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # The shards need the very same files of torch: build a wheel once, or pin a release.
      - name: Install the tool and both builds
        run: |
          pip install --quiet uv "$TOOL"
          uv venv before
          uv venv after
          # CPU wheels: two CUDA builds would nearly fill the runner's disk.
          uv pip install --python before --torch-backend cpu scipy "$BEFORE"
          uv pip install --python after --torch-backend cpu scipy "$AFTER"
      - name: Time this shard
        env:
          INDEX: ${{ matrix.index }}
          COUNT: ${{ strategy.job-total }}
        run: |
          autograd-bench ab --before before --after after --budget 1800 \
            --shard "$INDEX/$COUNT" --output "shard-$INDEX.json"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }} # a case that fails also fails this job, and gets its row
        with:
          name: shard-${{ matrix.index }}
          path: shard-${{ matrix.index }}.json

  merge:
    needs: shard
    if: ${{ !cancelled() }} # so that a lost shard is named, and fails the check
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
      - run: |
          pip install --quiet "$TOOL"
          autograd-bench merge shard-*.json --output ab.json
          autograd-bench report ab.json --output report.html
          autograd-bench compare ab.json --fail-on slower,broken,differs >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            ab.json
            report.html
