# Handles a refund, and waits for a person if it is a large one. Put refunds.py in agents/.
# Create the environment `refunds` with required reviewers: without them, GitHub starts the second job unasked.
# It needs the secret ANTHROPIC_API_KEY. Replace OWNER/flue@COMMIT with the repository and commit that you take flue from.
name: Refund

on:
  workflow_dispatch:
    inputs:
      request:
        description: What to refund
        required: true

permissions:
  contents: read

env:
  FLUE_MODEL: anthropic/claude-sonnet-4-6

jobs:
  ask:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      outcome: ${{ steps.refund.outputs.outcome }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # The job's summary shows the reviewers each pending call, with its arguments.
      - id: refund
        uses: OWNER/flue@COMMIT
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          agent: agents/refunds.py
          message: ${{ inputs.request }}
          args: |
            --id=refund-${{ github.run_id }}
            --db=${{ runner.temp }}/store/run.db
          allow-pending: true
          bubblewrap: false

      # Whoever can read the repository can read this artifact, and with it the conversation.
      - if: steps.refund.outputs.outcome == 'waiting'
        uses: actions/upload-artifact@v4
        with:
          name: store
          path: ${{ runner.temp }}/store
          retention-days: 30

  approve:
    needs: ask
    if: needs.ask.outputs.outcome == 'waiting'
    environment: refunds
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      # The artifact still says that the call is pending, so a second attempt could pay twice.
      - name: Refuse to run again
        shell: bash
        run: |
          if [ "$GITHUB_RUN_ATTEMPT" != 1 ]; then
            echo "This refund may have been paid already. Check that, then start a new run."
            exit 1
          fi

      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: store
          path: ${{ runner.temp }}/store

      - uses: OWNER/flue@COMMIT
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          agent: agents/refunds.py
          args: |
            --id=refund-${{ github.run_id }}
            --db=${{ runner.temp }}/store/run.db
            --approve=all
          bubblewrap: false
