name: nightly performance
on:
  schedule:
    - cron: "0 7 * * *"
  workflow_dispatch:
    inputs:
      training:
        description: Time training
        type: boolean
        default: true
      inference:
        description: Time inference
        type: boolean
        default: true
      default:
        description: Without cudagraphs
        type: boolean
        default: true
      cudagraphs:
        description: With cudagraphs
        type: boolean
        default: true
      dynamic:
        description: With a dynamic batch
        type: boolean
        default: false
      cppwrapper:
        description: With the C++ wrapper
        type: boolean
        default: false
      aotinductor:
        description: With AOTInductor
        type: boolean
        default: false
      freezing_cudagraphs:
        description: With freezing and cudagraphs
        type: boolean
        default: false
      maxautotune:
        description: With max-autotune
        type: boolean
        default: false
      freeze_autotune_cudagraphs:
        description: With freezing, max-autotune and cudagraphs
        type: boolean
        default: false
      dynamo_eager:
        description: Also the dynamo_eager_*_perf configs (they need default or dynamic)
        type: boolean
        default: false
      aot_eager:
        description: Also the aot_eager_*_perf configs (likewise)
        type: boolean
        default: false
      configs:
        description: Only these configs, separated by commas
        type: string
        default: ""
permissions: {}
concurrency:
  group: nightly-${{ github.ref }}-${{ github.event_name }}

jobs:
  nightly:
    uses: ./.github/workflows/_shards.yml
    permissions:
      actions: read
      contents: read
      pull-requests: write
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
    with:
      workflows: nightly ${{ inputs.dynamo_eager && 'nightly-eager' || '' }} ${{ inputs.aot_eager && 'nightly-aot-eager' || '' }}
      selected: ${{ inputs.configs || '' }}
      runnable: true
      # On a schedule the tag is empty, and the sessions use their nightly default.
      dashboard-tag: >-
        ${{ github.event_name == 'workflow_dispatch' && format(
        'training-{0}-inference-{1}-default-{2}-cudagraphs-{3}-dynamic-{4}-cppwrapper-{5}-aotinductor-{6}-freezing_cudagraphs-{7}-maxautotune-{8}-freeze_autotune_cudagraphs-{9}',
        inputs.training, inputs.inference, inputs.default, inputs.cudagraphs, inputs.dynamic,
        inputs.cppwrapper, inputs.aotinductor, inputs.freezing_cudagraphs, inputs.maxautotune, inputs.freeze_autotune_cudagraphs) || '' }}
