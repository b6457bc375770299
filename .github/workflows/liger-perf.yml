# The caller. Copy it to your project, with run-job.yml or with `uses:` pointing at a pinned copy of that.
name: liger-perf
# The bot finds its run by this name.
run-name: liger-perf ${{ inputs.launch }}

on:
  workflow_dispatch:
    inputs:
      launch: { description: Set by the bot, type: string, required: true }
      labels: { description: Set by the bot, type: string, required: true }

permissions: {}

jobs:
  run-job:
    # The newer `$/` form isn't known to actionlint.
    uses: ./.github/workflows/run-job.yml # zizmor: ignore[self-repository]
    permissions:
      id-token: write # To prove itself to the bot.
    with:
      bot: ${{ vars.LIGER_PERF_URL }}
      launch: ${{ inputs.launch }}
      labels: ${{ inputs.labels }}
