# What the tests of the CI examples run: jq, git, and actionlint with the shellcheck that it hands scripts to.
debian jq git
conda_forge actionlint actionlint
conda_forge shellcheck shellcheck
export FLUE_TEST_ACTIONLINT=$CI_TOOLS/actionlint/bin/actionlint FLUE_TEST_SHELLCHECK=$CI_TOOLS/shellcheck/bin/shellcheck
