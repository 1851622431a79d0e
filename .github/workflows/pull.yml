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
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: bash .ci/run

  benchmarks:
    uses: ./.github/workflows/_shards.yml
    permissions:
      contents: read
      pull-requests: write
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
    with:
      workflows: pull
