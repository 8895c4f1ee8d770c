# uv, which installs the dependencies that an agent file lists.
conda_forge uv uv
export FLUE_TEST_UV=$CI_TOOLS/uv/bin/uv
