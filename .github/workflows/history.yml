# Adds each of main's results to the store, which is the branch compilegate-history.
name: history
on:
  workflow_run:
    workflows: [pull, periodic, nightly performance]
    types: [completed]
    branches: [main]
permissions: {}

jobs:
  add:
    # A pull request from a fork's own main has that branch name too.
    if: contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event.workflow_run.event)
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: read
      contents: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false, fetch-depth: 0 }
      - uses: ./.github/actions/setup
      - uses: ./.github/actions/git-token
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          path: results
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - if: hashFiles('results/**') != ''
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: .github/add-to-history results
