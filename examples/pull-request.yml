# For a project that pins torch in requirements.txt: does a new pin slow its derivatives down?
name: Autograd speed

on:
  pull_request:
    paths: [requirements.txt]

permissions:
  contents: read
  pull-requests: write

# So that an older run cannot overwrite a newer one's comment.
concurrency:
  group: autograd-speed-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install both builds
        run: |
          git show HEAD^:requirements.txt > "$RUNNER_TEMP/before.txt"
          cp requirements.txt "$RUNNER_TEMP/after.txt"
          pip install --quiet uv
          # CPU wheels: two CUDA builds would nearly fill the runner's disk.
          for side in before after; do
            uv venv "$RUNNER_TEMP/$side"
            uv pip install --python "$RUNNER_TEMP/$side" --torch-backend cpu -r "$RUNNER_TEMP/$side.txt"
          done
      # From another repository: OWNER/functional-autograd-benchmark@COMMIT
      - uses: ./
        id: speed
        with:
          before: ${{ runner.temp }}/before
          after: ${{ runner.temp }}/after
          arguments: --model-filter 'ppl_*,multiheadattn' --task-filter vjp,vhp --budget 300
      - uses: actions/upload-artifact@v4
        if: always() && steps.speed.outputs.samples
        with:
          name: autograd-samples
          path: ${{ steps.speed.outputs.samples }}
