# Real ACP harnesses. Their tests run them in a network namespace, which bubblewrap makes.
debian bubblewrap
node_packages harnesses opencode-ai@1.19.5 @qwen-code/qwen-code@0.24.4 @google/gemini-cli@0.72.0
modules=$CI_TOOLS/harnesses/node_modules
# Install scripts are not run, so opencode is taken from the package for this processor.
export FLUE_TEST_HARNESSES=$modules/node/bin:$modules/opencode-linux-$("$modules/node/bin/node" -p process.arch)/bin:$modules/.bin
