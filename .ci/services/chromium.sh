# A real browser, for the page that `flue show --html` writes.
command -v chromium >/dev/null || debian chromium
FLUE_TEST_CHROMIUM=$(command -v chromium)
export FLUE_TEST_CHROMIUM
