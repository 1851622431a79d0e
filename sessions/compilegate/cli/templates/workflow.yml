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
  # It is written out, because a pull request from a fork gets no repository variables.
  SOURCE: "COMPILEGATE_SOURCE"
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
      - run: pip install "${SOURCE:?set SOURCE at the top of this workflow}"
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
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false, fetch-depth: 2 }
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with: { python-version: "3.12" }
      - run: pip install "$SOURCE"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          path: .compilegate/results
      # The base is the merge commit's first parent: the event's base.sha can lag behind it.
      - name: Find the base commit's results
        id: base
        if: github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          commit=$(git rev-parse HEAD^1)
          run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=base-$commit" |
            jq --arg commit "$commit" 'first(.artifacts[] | select(.expired | not) | .workflow_run
              | select(.head_sha == $commit and .head_repository_id == .repository_id) | .id)')
          printf 'commit=%s\nrun=%s\n' "$commit" "$run" >> "$GITHUB_OUTPUT"
          if [ -z "$run" ]; then
            echo "The base, $commit, has no whole results, so its own failures count as new." \
              "Run its workflow on main to the end, and then this job again." |
              tee -a "$GITHUB_STEP_SUMMARY" | sed 's/^/::warning::/'
          fi
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: steps.base.outputs.run
        with:
          name: base-${{ steps.base.outputs.commit }}
          path: .compilegate/base
          run-id: ${{ steps.base.outputs.run }}
          github-token: ${{ github.token }}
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
      - name: See whether main's results are whole
        id: whole
        if: ${{ !cancelled() && github.event_name == 'push' && github.ref == 'refs/heads/main' }}
        run: echo "whole=$(jq .can_be_base report/report.json)" >> "$GITHUB_OUTPUT"
      # An artifact, since GitHub drops a cache that has not been used for 7 days.
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() && steps.whole.outputs.whole == 'true' }}
        with:
          name: base-${{ github.sha }}
          path: .compilegate/results
          include-hidden-files: true
          overwrite: true
