# Plans a matrix from the config table, runs each shard as one nox call, and reports once.
name: shards
on:
  workflow_call:
    inputs:
      workflows:
        description: Names in the config table's `workflows` key, separated by spaces
        type: string
        required: true
      selected:
        description: Only these configs, separated by commas
        type: string
        default: ""
      dashboard-tag:
        type: string
        default: ""
      runnable:
        description: Leave out the jobs that have no runner or no target, and say so in the report
        type: boolean
        default: false
    outputs:
      report:
        description: It is `success` if the report passed, as it may although a shard failed
        value: ${{ jobs.report.outputs.outcome }}
    secrets:
      HF_TOKEN:
        required: false

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      - id: plan
        env:
          WORKFLOWS: ${{ inputs.workflows }}
          SELECTED: ${{ inputs.selected }}
          RUNNABLE: ${{ inputs.runnable || '' }}
          GITHUB_TOKEN: ${{ github.token }}
          COMPILEGATE_RUNNER_CPU: ${{ vars.RUNNER_CPU }}
          COMPILEGATE_RUNNER_CUDA: ${{ vars.RUNNER_CUDA }}
          COMPILEGATE_RUNNER_XPU: ${{ vars.RUNNER_XPU }}
        run: |
          read -ra workflows <<< "$WORKFLOWS"
          matrix=$(compilegate matrix "${workflows[@]}" --event "$GITHUB_EVENT_PATH" \
            --selected="$SELECTED" ${RUNNABLE:+--runnable})
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  shard:
    needs: plan
    if: fromJSON(needs.plan.outputs.matrix).include[0]
    name: ${{ matrix.id }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.timeout }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrix).include }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      # Envs are not cached: uv installs one faster than 6 GB can be restored.
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            ~/.cache/compilegate/checkouts
            ~/.cache/compilegate/wheels
          key: sources-${{ matrix.id }}-${{ hashFiles('pins/**') }}
      # Any job reads main's kernels, and only a job on main writes them.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/compilegate/kernels
          key: kernels-${{ matrix.id }}-${{ github.run_id }}
          restore-keys: kernels-${{ matrix.id }}-
      - name: Run the shard
        env:
          SESSION: ${{ matrix.session }}
          PINS: ${{ matrix.pins }}
          TAG: ${{ inputs.dashboard-tag }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: nox -s "$SESSION" -- --output-directory results ${PINS:+--pins "$PINS"} ${TAG:+--dashboard-tag "$TAG"}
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

  # It is never skipped, since GitHub would count that as a pass.
  report:
    needs: [plan, shard]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      outcome: ${{ steps.report.outcome }}
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false, fetch-depth: 2 }
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          path: results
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
          path: base
          run-id: ${{ steps.base.outputs.run }}
          github-token: ${{ github.token }}
      - name: Fetch the history, in which flaky models show
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        continue-on-error: true # there is none at first
        with: { ref: compilegate-history, path: .compilegate/history, persist-credentials: false }
      - name: Report
        id: report
        env:
          MATRIX: ${{ needs.plan.outputs.matrix }}
          GITHUB_TOKEN: ${{ github.token }}
          # A fork's token cannot comment; its report is in the job summary.
          PR: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.pull_request.number || '' }}
        run: |
          base=()
          if [ -d base ]; then base=(--base base); fi
          compilegate report results "${base[@]}" --matrix "$MATRIX" --summary ${PR:+--comment "$PR"} \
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
          path: results
          overwrite: true
