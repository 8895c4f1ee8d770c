# Labels each new issue. Save it as .github/workflows/triage.yml, with triage.py in agents/.
# It needs the secret ANTHROPIC_API_KEY. Replace OWNER/flue@COMMIT with the repository and commit that you take flue from.
name: Triage

on:
  issues:
    types: [opened]

permissions:
  contents: read
  issues: write

jobs:
  triage:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - id: triage
        uses: OWNER/flue@COMMIT
        env:
          FLUE_MODEL: anthropic/claude-sonnet-4-6
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          agent: agents/triage.py
          message: |-
            ${{ github.event.issue.title }}

            ${{ github.event.issue.body }}
          data: '{"issue": ${{ github.event.issue.number }}}'
          args: |
            --id=issue-${{ github.event.issue.number }}
            --max-cost=0.50
          bubblewrap: false # this agent has no shell

      # Only this step has the token, and no model runs in it.
      - name: Label
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUE: ${{ github.event.issue.number }}
          ENVELOPE: ${{ steps.triage.outputs.envelope-file }}
        run: |
          labels=$(jq -r '.data.labels // [] | unique | join(",")' "$ENVELOPE")
          if [ -n "$labels" ]; then gh issue edit "$ISSUE" --add-label "$labels"; fi
