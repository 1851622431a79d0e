# Runs the jobs that lack a baseline row or a target, and opens one pull request with them.
name: record
on:
  workflow_dispatch:
    inputs:
      workflows:
        description: The workflows whose configs to record, separated by spaces
        type: string
        default: pull periodic
      configs:
        description: Only these configs, separated by commas
        type: string
        default: ""
permissions: {}
concurrency:
  group: record

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      - id: plan
        env:
          WORKFLOWS: ${{ inputs.workflows }}
          SELECTED: ${{ inputs.configs }}
          COMPILEGATE_RUNNER_CPU: ${{ vars.RUNNER_CPU }}
          COMPILEGATE_RUNNER_CUDA: ${{ vars.RUNNER_CUDA }}
          COMPILEGATE_RUNNER_XPU: ${{ vars.RUNNER_XPU }}
        run: |
          read -ra workflows <<< "$WORKFLOWS"
          matrix=$(compilegate matrix "${workflows[@]}" --selected="$SELECTED" --missing)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
          jq -r '"\(.include | length) jobs have something to record.", .left_out[]' <<< "$matrix" \
            >> "$GITHUB_STEP_SUMMARY"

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
      # With --accept, a target is measured in three processes. Only the results leave this job.
      - env:
          SESSION: ${{ matrix.session }}
          PINS: ${{ matrix.pins }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: nox -s "$SESSION" -- --accept --output-directory results ${PINS:+--pins "$PINS"}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.id }}
          path: results
          overwrite: true

  pull-request:
    needs: shard
    if: ${{ !cancelled() && needs.shard.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      - uses: ./.github/actions/git-token
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          path: results
      - env:
          GITHUB_TOKEN: ${{ secrets.BUMP_TOKEN || github.token }}
          COMPILEGATE_DEFAULT_TOKEN: ${{ secrets.BUMP_TOKEN == '' }}
        run: compilegate record results --pr
