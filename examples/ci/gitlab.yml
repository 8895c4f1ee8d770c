# Triages each new issue that a webhook sends to a pipeline trigger. Add it to .gitlab-ci.yml, with triage.py in agents/.
# It needs the CI/CD variables ANTHROPIC_API_KEY (masked) and FLUE_SOURCE: git+URL@COMMIT, or the path of a checkout.
triage:
  image: python:3.13
  timeout: 10 minutes
  rules:
    - if: $CI_PIPELINE_SOURCE == "trigger"
  variables:
    FLUE_MODEL: anthropic/claude-sonnet-4-6
  before_script:
    - apt-get update -qq && apt-get install -y -qq jq
    - python -m pip install "${FLUE_SOURCE:?set it to the git URL of flue}"
  script:
    # TRIGGER_PAYLOAD is the path of a file with the webhook's JSON. The issue's text goes from there to stdin.
    - action=$(jq -r .object_attributes.action "$TRIGGER_PAYLOAD")
    - if [ "$action" != open ]; then exit 0; fi
    - issue=$(jq -e '.object_attributes.iid | numbers' "$TRIGGER_PAYLOAD")
    - |
      jq -r '.object_attributes | "\(.title)\n\n\(.description // "")"' "$TRIGGER_PAYLOAD" |
        flue run agents/triage.py -m - --id "issue-$issue" --new --json --max-cost 0.50 \
          --data "$(jq -n --argjson issue "$issue" '{$issue}')" >envelope.json
    - jq '{message, labels:.data.labels}' envelope.json
  artifacts:
    when: always
    paths: [envelope.json]
