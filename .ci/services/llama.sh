# A real model: SmolLM2-135M-Instruct behind llama.cpp's server.
conda_forge llama 'llama.cpp=*=cpu*'

llama_model=$CI_TOOLS/smollm2-135m-q8.gguf
if [ ! -e "$llama_model" ]; then
  (
    scratch=$(mktemp -d "$CI_TOOLS/smollm2.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    python3 -m venv "$scratch/venv"
    "$scratch/venv/bin/pip" install --quiet gguf huggingface_hub ml_dtypes safetensors
    "$scratch/venv/bin/hf" download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$scratch/weights" \
      config.json tokenizer.json tokenizer_config.json model.safetensors
    "$scratch/venv/bin/python" .ci/llama/to_gguf.py "$scratch/weights" "$scratch/f16.gguf"
    "$CI_TOOLS/llama/bin/llama-quantize" "$scratch/f16.gguf" "$scratch/q8.gguf" Q8_0 >"$CI_TOOLS/llama.log" 2>&1
    mv "$scratch/q8.gguf" "$llama_model"
  )
fi

llama_port=$(free_port)
"$CI_TOOLS/llama/bin/llama-server" --model "$llama_model" --alias smollm2 --host 127.0.0.1 --port "$llama_port" \
  --ctx-size 2048 --parallel 1 --threads 1 --offline --no-ui --chat-template-file .ci/llama/tools.jinja \
  >"$CI_TOOLS/llama.log" 2>&1 &
at_exit "kill $!"
export FLUE_TEST_LLAMACPP_URL=http://127.0.0.1:$llama_port
wait_for python3 -c "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('$FLUE_TEST_LLAMACPP_URL/health')"
