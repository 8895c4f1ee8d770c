# acpx, an ACP client that shares no code with flue.
node_packages acpx acpx@0.19.1
export PATH=$CI_TOOLS/acpx/node_modules/node/bin:$PATH
export FLUE_TEST_ACPX=$CI_TOOLS/acpx/node_modules/.bin/acpx
