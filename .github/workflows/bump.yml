name: bump
on:
  schedule:
    - cron: "0 0 * * 1"
  workflow_dispatch:
    inputs:
      pin:
        description: The pin to move; its tied pins follow
        type: string
        default: torch
      to:
        description: A release, commit, branch, tag or `nightly`; empty for the newest
        type: string
        default: ""
permissions: {}

jobs:
  bump:
    runs-on: ${{ vars.RUNNER_CPU || 'ubuntu-latest' }}
    timeout-minutes: 360
    permissions:
      contents: write
      pull-requests: write
    concurrency:
      group: bump-${{ matrix.pin }}
    strategy:
      fail-fast: false
      matrix:
        pin: ${{ fromJSON(inputs.pin && format('[{0}]', toJSON(inputs.pin)) || '["torch", "timm", "huggingface", "torchbench"]') }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      - uses: ./.github/actions/git-token
      # The runs of a pull request that is made with the default token wait for approval.
      - name: Compare, and open or update the pull request
        env:
          PIN: ${{ matrix.pin }}
          TO: ${{ inputs.to }}
          GITHUB_TOKEN: ${{ secrets.BUMP_TOKEN || github.token }}
          COMPILEGATE_DEFAULT_TOKEN: ${{ secrets.BUMP_TOKEN == '' }}
          COMPILEGATE_NIGHTLY_INDEX: ${{ vars.NIGHTLY_INDEX }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: nox -s bump -- "$PIN" --to="$TO" --pr
