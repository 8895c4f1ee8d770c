# mypy and pyright check the types that users see in the examples. pyright runs on Node.js.
command -v node >/dev/null || debian nodejs
export FLUE_TEST_TYPE_CHECKERS=1
