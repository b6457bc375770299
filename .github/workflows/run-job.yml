# Runs one stage of a liger-perf job on a self-hosted GPU runner that has `liger-perf` on its PATH.
# It needs no secret and no checkout: the runner proves itself by OIDC, and gets the source from the bot.
name: Run a liger-perf job

on:
  workflow_call:
    inputs:
      bot:
        description: The bot's public address
        type: string
        required: true
      launch:
        description: The name of the attempt that the bot dispatched
        type: string
        required: true
      labels:
        description: The runner's labels, as a JSON array
        type: string
        required: true

permissions: {}

jobs:
  run-job:
    name: Run a stage
    runs-on: ${{ fromJSON(inputs.labels) }}
    # The bot's own deadline for a stage comes first.
    timeout-minutes: 1440
    permissions:
      id-token: write # To prove itself to the bot.
    steps:
      - name: Claim the stage and run it
        # With exec, a cancelled run's signal reaches the runner and not only its shell.
        run: exec liger-perf run-job
        env:
          LIGER_PERF_JOB_URL: ${{ inputs.bot }}
          LIGER_PERF_JOB_LAUNCH: ${{ inputs.launch }}
