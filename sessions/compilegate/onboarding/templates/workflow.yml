# Make `report` the required check. It is never skipped, and fails if a shard or the plan is missing.
name: compilegate
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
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
    timeout-minutes: 15
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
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
    timeout-minutes: ${{ matrix.timeout }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with: { python-version: "3.12" }
      - run: pip install "$SOURCE"
      # Any job reads main's kernels, and only a job on main writes them.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/compilegate/kernels
          key: kernels-${{ matrix.id }}-${{ github.run_id }}
          restore-keys: kernels-${{ matrix.id }}-
      - run: nox -s "$SESSION" -- --output-directory results ${PINS:+--pins "$PINS"}
        env:
          SESSION: ${{ matrix.session }}
          PINS: ${{ matrix.pins }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.id }}
          path: results
          overwrite: true
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: ${{ !cancelled() && github.ref == 'refs/heads/main' }}
        with:
          path: ~/.cache/compilegate/kernels
          key: kernels-${{ matrix.id }}-${{ github.run_id }}

  report:
    needs: [plan, shard]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with: { python-version: "3.12" }
      - run: pip install "$SOURCE"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          path: .compilegate/results
      - name: Restore the base commit's results
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .compilegate/base
          key: compilegate-base-${{ github.event.pull_request.base.sha }}
      - name: Report
        env:
          MATRIX: ${{ needs.plan.outputs.matrix }}
        run: |
          base=()
          if [ -d .compilegate/base ]; then base=(--base .compilegate/base); fi
          compilegate report .compilegate/results "${base[@]}" --matrix "$MATRIX" --summary \
            --html report/index.html --junit report/junit.xml --json report/report.json
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
      - name: Keep main's results as a base, if they are whole
        id: whole
        if: ${{ !cancelled() && github.event_name == 'push' }}
        run: |
          if jq -e '.can_be_base' report/report.json; then
            mv .compilegate/results .compilegate/base
            echo "whole=true" >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: ${{ !cancelled() && steps.whole.outputs.whole == 'true' }}
        with:
          path: .compilegate/base
          key: compilegate-base-${{ github.sha }}
