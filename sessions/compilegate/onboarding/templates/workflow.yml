name: compilegate
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: compilegate-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true
env:
  # What pip installs compilegate from: a git URL at a commit, or a wheel.
  SOURCE: COMPILEGATE_SOURCE
jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: pip install "${SOURCE:?set the repository variable that SOURCE names}"
      - id: plan
        run: |
          matrix=$(compilegate matrix pull --event "$GITHUB_EVENT_PATH")
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
  shard:
    needs: plan
    name: ${{ matrix.id }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: pip install "$SOURCE"
      - run: nox -s "$SESSION" -- ${PINS:+--pins "$PINS"}
        env:
          SESSION: ${{ matrix.session }}
          PINS: ${{ matrix.pins }}
