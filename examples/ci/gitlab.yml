# Triages each new issue that a webhook sends to a pipeline trigger. Add it to .gitlab-ci.yml, with triage.py in agents/.
# It needs the masked CI/CD variables ANTHROPIC_API_KEY and ISSUES_TOKEN (an access token with the scope read_api), and
# FLUE_SOURCE: git+URL@COMMIT, or the path of a checkout.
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
    # TRIGGER_PAYLOAD is the path of a file with the webhook's JSON. GitLab may expand a $VARIABLE in the issue's text
    # there, which would put a secret into the prompt. So take only the number from it, and fetch the issue.
    - action=$(jq -r .object_attributes.action "$TRIGGER_PAYLOAD")
    - if [ "$action" != open ]; then exit 0; fi
    - issue=$(jq -e '.object_attributes.iid | numbers' "$TRIGGER_PAYLOAD")
    - |
      curl --fail --silent --show-error --header "PRIVATE-TOKEN: $ISSUES_TOKEN" --output issue.json \
        "$CI_API_V4_URL/projects/$CI_PROJECT_ID/issues/$issue"
    - unset ISSUES_TOKEN
    - |
      jq -r '"\(.title)\n\n\(.description // "")"' issue.json |
        flue run agents/triage.py -m - --id "issue-$issue" --new --json --max-cost 0.50 \
          --data "$(jq -n --argjson issue "$issue" '{$issue}')" >envelope.json
    - jq '{message, labels:.data.labels}' envelope.json
  artifacts:
    when: always
    paths: [envelope.json]
