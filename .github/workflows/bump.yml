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
        description: A release, commit, branch or tag; empty for the newest
        type: string
        default: ""
permissions: {}

jobs:
  bump:
    runs-on: ${{ vars.RUNNER_CPU || 'ubuntu-latest' }}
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
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: ./.github/actions/setup
      - name: Let git read the token when it pushes, so that no file holds it while models run
        run: |
          # shellcheck disable=SC2016
          git config "credential.$GITHUB_SERVER_URL.helper" \
            '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
      # Pushes and pull requests made with the default token start no workflows.
      - name: Compare, and open or update the pull request
        env:
          PIN: ${{ matrix.pin }}
          TO: ${{ inputs.to }}
          GITHUB_TOKEN: ${{ secrets.BUMP_TOKEN || github.token }}
          COMPILEGATE_DEFAULT_TOKEN: ${{ secrets.BUMP_TOKEN == '' }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: nox -s bump -- "$PIN" --to="$TO" --pr
