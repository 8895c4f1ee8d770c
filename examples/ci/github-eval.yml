# Fails a pull request that makes an agent clearly worse, or leaves it below 80%. Copy examples/evals to agents/evals.
# Commit a baseline, and commit a new one when the agent gets better:
#   flue eval agents/evals/labels.py --name guided --model anthropic/claude-haiku-4-5 \
#     --input agents/evals/cases.csv --repeat 3 --json >agents/evals/baseline.json
# It needs the secret ANTHROPIC_API_KEY. Replace OWNER/flue@COMMIT with the repository and commit that you take flue from.
name: Eval

on:
  pull_request:
    paths: ["agents/**"]

permissions:
  contents: read

jobs:
  eval:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: OWNER/flue@COMMIT
        env:
          FLUE_MODEL: anthropic/claude-haiku-4-5
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          command: eval
          agent: agents/evals/labels.py
          args: |
            --name=guided
            --input=agents/evals/cases.csv
            --repeat=3
            --min-score=0.8
            --baseline=agents/evals/baseline.json
            --max-cost=2
            --html=${{ runner.temp }}/report/eval.html
          bubblewrap: false # this agent has no shell

      - if: ${{ !cancelled() }} # the report matters most when the eval has failed
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: ${{ runner.temp }}/report
