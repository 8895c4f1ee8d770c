import pytest

from flue.masking import Masker


@pytest.mark.parametrize(
    "name", ["API_KEY", "apikey", "KEYFILE", "MYTOKENID", "SECRETVALUE", "DB_PASSWD", "PGPASSWORD"]
)
def test_a_variable_named_like_a_secret_is_masked(name):
    assert Masker([(name, "made-up-value")])("it is made-up-value") == "it is [masked]"


@pytest.mark.parametrize(
    ("name", "value"), [("KEYBOARD", "us-international"), ("TOKENIZER", "bert-base"), ("KEY", "short")]
)
def test_other_values_are_left_alone(name, value):
    assert Masker([(name, value)])(value) == value
