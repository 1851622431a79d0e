name: periodic
on:
  schedule:
    - cron: "45 */4 * * 1-5"
    - cron: "45 */12 * * 0,6"
  push:
    tags: ["ciflow/**"]
  workflow_dispatch:
    inputs:
      configs:
        description: Only these configs, separated by commas
        type: string
        default: ""
permissions: {}
concurrency:
  group: periodic-${{ github.ref }}-${{ github.event_name }}
  cancel-in-progress: ${{ github.event_name == 'push' }}

jobs:
  periodic:
    uses: ./.github/workflows/_shards.yml
    permissions:
      actions: read
      contents: read
      pull-requests: write
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
    with:
      workflows: periodic
      selected: ${{ inputs.configs || '' }}
      runnable: true
