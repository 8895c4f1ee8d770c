# Reviews each pull request with the coding agent. The review is the job's summary.
# It needs the secret ANTHROPIC_API_KEY. Replace OWNER/flue@COMMIT with the repository and commit that you take flue from.
name: Review

on: pull_request

permissions:
  contents: read

jobs:
  review:
    if: github.event.pull_request.head.repo.full_name == github.repository # a fork's pull request gets no secrets
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit and its parents
          persist-credentials: false

      - name: Save the change
        shell: bash
        run: git diff HEAD^1 HEAD >"$RUNNER_TEMP/change.diff"

      # Without --trust, the pull request's own config, .env and MCP servers are not loaded.
      - uses: OWNER/flue@COMMIT
        env:
          FLUE_MODEL: anthropic/claude-sonnet-4-6
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          command: code
          message: Review the attached change. Run the tests that it touches. Report only problems that you can show.
          args: |
            --attach-file=${{ runner.temp }}/change.diff
            --sandbox=isolated
            --max-cost=2
