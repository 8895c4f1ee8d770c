# Labels each new issue. Save it as .github/workflows/triage.yml, with triage.py in agents/.
# It needs the secret ANTHROPIC_API_KEY and the variable FLUE_SOURCE: git+URL@COMMIT, or the path of a checkout.
name: Triage

on:
  issues:
    types: [opened]

permissions:
  contents: read
  issues: write

jobs:
  triage:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    defaults:
      run:
        shell: bash # named, so that it runs with pipefail
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install flue
        env:
          FLUE_SOURCE: ${{ vars.FLUE_SOURCE }}
        run: python -m pip install "${FLUE_SOURCE:?set it to the git URL of flue}"

      # The issue's text goes through the environment. An expression inside `run` would be run as shell code.
      - name: Triage
        env:
          FLUE_MODEL: anthropic/claude-sonnet-4-6
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ISSUE: ${{ github.event.issue.number }}
          TITLE: ${{ github.event.issue.title }}
          BODY: ${{ github.event.issue.body }}
        # The runner obeys lines such as ::add-mask:: in a step's output, so --quiet keeps the model's words out of it.
        run: |
          printf '%s\n\n%s' "$TITLE" "$BODY" |
            flue run agents/triage.py -m - --id "issue-$ISSUE" --new --json --quiet --max-cost 0.50 \
              --data "$(jq -n --argjson issue "$ISSUE" '{$issue}')" >envelope.json

      # Only this step has the token, and no model runs in it.
      - name: Label
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUE: ${{ github.event.issue.number }}
        run: |
          jq -r .message envelope.json >>"$GITHUB_STEP_SUMMARY"
          labels=$(jq -r '.data.labels // [] | unique | join(",")' envelope.json)
          if [ -n "$labels" ]; then gh issue edit "$ISSUE" --add-label "$labels"; fi
