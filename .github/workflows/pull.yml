name: pull
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  push:
    branches: [main]
permissions: {}
concurrency:
  group: pull-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with: { python-version: "3.11" }
      - run: bash .ci/run

  benchmarks:
    uses: ./.github/workflows/_shards.yml
    permissions:
      actions: read
      contents: read
      pull-requests: write
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
    with:
      workflows: pull

  # The required check. It is never skipped, since GitHub would count that as a pass.
  report:
    needs: [tests, benchmarks]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - env:
          RESULTS: ${{ needs.tests.result }} ${{ needs.benchmarks.outputs.report }}
        run: test "$RESULTS" = "success success"
