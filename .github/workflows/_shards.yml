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
    secrets:
      HF_TOKEN:
        required: false

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      - id: plan
        env:
          WORKFLOWS: ${{ inputs.workflows }}
          SELECTED: ${{ inputs.selected }}
          GITHUB_TOKEN: ${{ github.token }}
          COMPILEGATE_RUNNER_CPU: ${{ vars.RUNNER_CPU }}
          COMPILEGATE_RUNNER_CUDA: ${{ vars.RUNNER_CUDA }}
        run: |
          read -ra workflows <<< "$WORKFLOWS"
          matrix=$(compilegate matrix "${workflows[@]}" --event "$GITHUB_EVENT_PATH" --selected="$SELECTED")
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  shard:
    needs: plan
    name: ${{ matrix.id }}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      # Envs are not cached: uv installs one faster than 6 GB can be restored.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/compilegate/checkouts
            ~/.cache/compilegate/wheels
          key: sources-${{ matrix.id }}-${{ hashFiles('pins/**') }}
      - name: Run the shard
        env:
          SESSION: ${{ matrix.session }}
          PINS: ${{ matrix.pins }}
          TAG: ${{ inputs.dashboard-tag }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: nox -s "$SESSION" -- --output-directory results ${PINS:+--pins "$PINS"} ${TAG:+--dashboard-tag "$TAG"}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.id }}
          path: results
          overwrite: true

  report:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: results
      - name: Restore the base commit's results
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v4
        with:
          path: base
          key: base-${{ inputs.workflows }}-${{ github.event.pull_request.base.sha }}
      - name: Report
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
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
      - name: Keep main's results as a base, if they are whole
        id: whole
        if: ${{ !cancelled() && github.event_name == 'push' && github.ref == 'refs/heads/main' }}
        run: |
          if jq -e '.can_be_base' report/report.json; then
            mv results base
            echo "whole=true" >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.whole.outputs.whole == 'true' }}
        with:
          path: base
          key: base-${{ inputs.workflows }}-${{ github.sha }}
