# A real Ollama with the model that llama.sh has made, and a window so small that a short prompt overflows it.
conda_forge ollama 'ollama=0.24.*=cpu*'

ollama_home=$(mktemp -d)
ollama_host=127.0.0.1:$(free_port)
HOME=$ollama_home OLLAMA_HOST=$ollama_host OLLAMA_NO_CLOUD=1 OLLAMA_CONTEXT_LENGTH=256 \
  "$CI_TOOLS/ollama/bin/ollama" serve >"$CI_TOOLS/ollama.log" 2>&1 &
at_exit "kill $!; rm -rf '$ollama_home'"
export FLUE_TEST_OLLAMA_URL=http://$ollama_host
wait_for python3 -c "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('$FLUE_TEST_OLLAMA_URL')"

{ echo "FROM $CI_TOOLS/smollm2-135m-q8.gguf"; cat .ci/llama/Modelfile; } >"$ollama_home/Modelfile"
HOME=$ollama_home OLLAMA_HOST=$ollama_host NO_PROXY=127.0.0.1 \
  "$CI_TOOLS/ollama/bin/ollama" create smollm2 --file "$ollama_home/Modelfile" >>"$CI_TOOLS/ollama.log" 2>&1
