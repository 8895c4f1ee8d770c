"""Which values are masked, where, and for which runs."""

import json
import string
import threading
import time
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flue._util import redaction
from flue._util.redaction import MASK, Redactor, mask, register

SECRET = "zq81Xv0PLm3kT9aa"


def knowing(**variables):
    redactor = Redactor()
    redactor.register_variables(variables)
    return redactor


@pytest.mark.parametrize(
    "name",
    """API_KEY apikey OPENAI_KEY API_KEYS DB_PASSWD PGPASSWORD DB_PASS MYSQL_PWD GITHUB_PAT GPG_PASSPHRASE NPM_AUTH
    API_CREDENTIALS clientSecret SECRET_KEY_BASE KEY_FOR_CI TOKEN2 npm_config__authToken
    x-api-key PRIMARY_KEY""".split(),  # noqa: SIM905
)
def test_a_random_value_with_a_secrets_name_is_masked(name):
    assert knowing(**{name: SECRET}).mask(f"it is {SECRET}.") == "it is [masked]."


@pytest.mark.parametrize("name", ["KEYBOARD", "TOKENIZER", "MONKEY", "KEYCLOAK_ID", "PATH", "AUTHOR", "PASSENGER"])
def test_a_name_that_only_contains_a_secrets_name_masks_nothing(name):
    assert knowing(**{name: SECRET}).mask(SECRET) == SECRET


@pytest.mark.parametrize(
    "value",
    [
        "correct-horse-battery-staple",
        "correct horse battery staple",
        "postgres123",
        "abcdefghijklmnop",
        "P@ssw0rd!",
        "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        "/JalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        "123e4567-e89b-12d3-a456-426614174000",
        "12345678901234567890",
        "https://hooks.example.com/services/T0A1B2C3D/zq81Xv0PLm3kT9aa",
        "$2b$12$R9h/cIPz0gi.URNNX3kh2O",
    ],
    ids=range(11),
)
def test_a_secret_of_any_usual_form_is_masked(value):
    assert knowing(MY_SECRET=value).mask(f"<{value}>") == "<[masked]>"


@pytest.mark.parametrize("name", ["SECRET_KEY", "SECRET_KEY_BASE"])
@pytest.mark.parametrize(
    "value",
    [
        "l01-ut=a&22p$(*5kvi2!o(x#0(*5ld&q64k#i^cr*4pcw)@i2",
        "at^t^358l@ty965nh(pwd_munnz=cun8f-sv3@vn7sjd%41pub",
        "2'i5!G.g%(PW?<e;",
        "aku1E3Y/s/T1jmTB",
        "43af7575226127be",
        "54671609-2229-84bc-e38d-340b58449499",
    ],
    ids=["django", "django without $(", "symbols", "base64", "hex", "uuid"],
)
def test_a_generated_secret_is_masked_although_it_resembles_a_template_or_a_path(name, value):
    assert knowing(**{name: value}).mask(value) == MASK


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CACHE_KEY", "linux-x64-py3.11-v2"),
        ("AUTH_SCOPES", "repo:read,user:email"),
        ("API_KEY", "${{ secrets.API_KEY }}"),
        ("PARTITION_KEY", "customer_id"),
        ("CACHE_KEY", "linux-deps-v2"),
        ("S3_KEY", "uploads/2024/report.csv"),
        ("MAX_TOKENS", "10000000"),
        ("TOKEN_URL", "https://auth.example.com"),
        ("AUTH_URL", "https://login.example.com/123e4567-e89b-12d3-a456-426614174000/oauth2"),
        ("SSH_KEY_PATH", "deploy/id_rsa"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xb3kQ9zt2LmA/agent.4127"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "keys/project-1a2b3c4d5e6f.json"),
        ("PWD", "/home/me/project"),
        ("SECRET_NAME", "prod-db-login"),
        ("AUTH_MODE", "client-credentials"),
        ("REQUIRE_PASSWORD", "true"),
        ("DB_PASSWORD", "${DB_PASSWORD}"),
    ],
)
def test_a_setting_that_is_no_secret_is_left_alone(name, value):
    text = f"{name}={value} and {value}"
    assert knowing(**{name: value}).mask(text) == text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("POSTGRES_PASSWORD=postgres\n", "POSTGRES_PASSWORD=[masked]\n"),
        ("export POSTGRES_PASSWORD='postgres'", "export POSTGRES_PASSWORD='[masked]'"),
        ('{"POSTGRES_PASSWORD": "postgres"}', '{"POSTGRES_PASSWORD": "[masked]"}'),
        (r'"A=1\nPOSTGRES_PASSWORD=\"postgres\""', r'"A=1\nPOSTGRES_PASSWORD=\"[masked]\""'),
        ("postgresql://app:password@db/app", "postgresql://app:[masked]@db/app"),
    ],
    ids=range(5),
)
def test_a_weak_password_is_masked_in_its_own_place(text, masked):
    assert knowing(POSTGRES_PASSWORD="postgres", URL="postgresql://app:password@db/app").mask(text) == masked


def test_a_weak_password_is_left_alone_anywhere_else():
    text = "image: postgres:16, POSTGRES_USER=postgres, POSTGRES_PASSWORD=postgresql, enter the password"
    assert knowing(POSTGRES_PASSWORD="postgres", URL="postgresql://app:password@db/app").mask(text) == text


def test_a_word_is_left_alone_even_if_it_is_registered():
    register("postgres", "not_needed")
    assert mask("postgres is not_needed") == "postgres is not_needed"


@pytest.mark.parametrize(
    "value",
    [
        f"AccountName=x;AccountKey={SECRET};Suffix=y",
        f"https://example.com/?api_key={SECRET}&page=2",
        f"host=db password={SECRET} user=me",
        json.dumps({"type": "service", "client_secret": SECRET}),
        f"redis://:{SECRET}@cache:6379",
    ],
    ids=range(5),
)
def test_a_secret_inside_a_value_is_masked(value):
    assert knowing(SETTINGS=value).mask(SECRET) == MASK


@pytest.mark.parametrize(
    "value",
    [
        "Fix auth: the default value\n\nSigned-off-by: A <a@example.com>",
        "It fails at\n  token = self.token\n  sorted(rows, key=operator.itemgetter(0))",
        "Pass password=request.form to the client",
        "() { token=self.token; }",
        json.dumps({"license": {"key": "apache-2.0"}, "issue": {"body": "I set\ntoken = self.token\n"}}, indent=2),
    ],
    ids=["commit message", "issue", "title", "shell function", "event"],
)
def test_free_text_in_a_variable_changes_no_source_code(value):
    source = "the default value; token = self.token; operator.itemgetter(0)); request.form to the client; apache-2.0"
    assert knowing(CI_TEXT=value).mask(source) == source


@pytest.mark.parametrize(
    "value",
    [
        f"Use this one:\ntoken: {SECRET}\nThanks, a@example.com",
        json.dumps({"services": [{"url": f"https://example.com/?key={SECRET}"}]}),
        json.dumps({"github": {"token": SECRET}}, indent=2),
        json.dumps({"api_keys": [SECRET]}),
    ],
    ids=range(4),
)
def test_a_random_secret_is_masked_even_in_free_text(value):
    assert knowing(CI_TEXT=value).mask(SECRET) == MASK


@pytest.mark.parametrize(
    "settings",
    [
        "Data Source=db; User Id=sa; Password={};",
        "-Xmx1g -Ddb.password={}",
        "mysql --password={} app",
        "# Production\nexport DB_PASSWORD={}\n",
        '{{"password": "{}"}}',
    ],
    ids=range(5),
)
def test_a_chosen_password_among_settings_is_masked(settings):
    assert knowing(SETTINGS=settings.format("Summer!2024")).mask("Summer!2024") == MASK


@pytest.mark.parametrize("value", ["not-needed", "change-me", "your-api-key-here", "XXXXX-XXXXX-XXXXX-XXXXX"])
def test_a_stand_in_for_a_key_is_left_alone_in_free_text(value):
    assert knowing(API_KEY=value).mask(f"It is {value}.") == f"It is {value}."


@pytest.mark.parametrize("login", ["scott:tiger", "guest:guest"])
def test_a_textbook_login_is_masked_only_if_its_password_is_ours(login):
    url = f"amqp://{login}@localhost"
    assert mask(url) == url
    assert MASK in knowing(DB_PASSWORD=login.partition(":")[2]).mask(url)


def test_a_thread_that_a_tool_starts_masks_the_secrets_of_the_run():
    masked = []
    with knowing(API_KEY=SECRET).active():
        thread = threading.Thread(target=lambda: masked.append(mask(SECRET)))
        thread.start()
        thread.join()
    assert masked == [MASK]


def test_a_headers_token_is_masked_without_its_scheme():
    assert knowing(Authorization=f"Bearer {SECRET}").mask(SECRET) == MASK


@pytest.mark.parametrize(
    "text",
    [
        "https://acme.example,09:30,bob@acme.example",
        "http://localhost:3000?email=bob@acme.example",
        "http://localhost:3000,bob@acme.example",
        "ssh://git@example.com/repository",
        "abfss://analytics-production-raw-landing-zone@account.example/path",
        "docker://alpine:3.8@sha256:abc",
        "postgresql://app:{quote(password)}@db/app",
        "mongodb://%(user)s:%(password)s@host",
        "postgres://$(USER):$(PASS)@db",
        "postgres://$user:$pass@db",
        "postgres://${USER:-app}:${PASS:-app}@db",
        "postgres://app:{{db_password}}@db",
        "postgres://app:#{password}@db",
        "postgres://app:{settings['word']}@db",
        "postgres://%s:%s@db",
        "postgres://<user>:<your-password>@db",
        "postgres://user:password@db",
        "postgres://user:****@db",
        "postgres://app:{password}@db",
        "postgres://app:$PASSWORD@db",
        "postgres://app:<password>@db",
        "postgres://app:${PREFIX}_pass@db",
        "postgres://app:{urlEncodedDatabasePassword}@db",
    ],
    ids=range(23),  # pytest puts a test's id into the environment, where any such text counts as a password
)
def test_a_url_without_a_password_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "login",
    [
        "app:12345678",
        "app:a,b?c=d#e",
        "group-a,country-b:word",
        "CORP;al:word",
        "app:2024,Summer",
        "app:Xk3{a}9Zq7!mP2",
        ":p@ss",
        "made_up_" + "a1" * 16,
    ],
)
def test_a_urls_password_or_token_is_masked(login):
    user = "".join(login.rpartition(":")[:2])
    assert mask(f"at https://{login}@host/path") == f"at https://{user}[masked]@host/path"


def test_a_private_key_is_masked_line_by_line():
    redactor = knowing(SIGNING_KEY=f"-----BEGIN KEY-----\n{'A' * 64}\n{'B' * 64}\n-----END KEY-----")
    assert redactor.mask(f"key.pem:3:{'B' * 64}") == "key.pem:3:[masked]"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        "# café\r\nUSER=someone-else\r\nexport API_KEY={} # the key\r\n",
        "//registry.example.com/:_authToken={}\nemail=someone-else",
        "machine example.com login someone-else password {}\n",
        "[pypi]\nusername = someone-else\npassword = {}\n",
        '[db]\nuser = "someone-else"\npassword = """{}"""\n',
        '{{"auths":{{"example.com":{{"user":"someone-else","auth":"{}"}}}}}}',
        "example.com:\n  user: someone-else\n  oauth_token: {}\n",
        "https://someone-else:{}@example.com\n",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n",
    ],
    ids=["dotenv", "npmrc", "netrc", "pypirc", "toml", "json", "yaml", "git", "pem"],
)
def test_only_the_secrets_of_a_credential_file_are_masked(tmp_path, content, encoding):
    (tmp_path / "file").write_bytes(content.format(SECRET * 3).encode(encoding))
    redaction.register_file(tmp_path / "file")
    assert mask(f"someone-else has {SECRET * 3}") == "someone-else has [masked]"


def test_a_file_that_cannot_be_read_holds_no_secrets(tmp_path):
    redaction.register_file(tmp_path / "missing")
    redaction.register_file(tmp_path)
    assert mask(SECRET) == SECRET


@pytest.mark.parametrize("piece", ["key=", 'key="', "key=${", "://a:", "key=/a.", "password ", "a"], ids=range(7))
def test_a_strangers_file_is_searched_quickly(tmp_path, piece):
    (tmp_path / "file").write_text(piece * 2**16 + "@")
    started = time.process_time()
    redaction.register_file(tmp_path / "file")
    mask("some text")
    assert time.process_time() - started < 2


def test_one_runs_secrets_do_not_mask_a_later_run(monkeypatch):
    monkeypatch.setenv("A_TOKEN", SECRET + "1")
    with Redactor().active():
        register(SECRET + "2")
        assert mask(f"{SECRET}1 {SECRET}2") == "[masked] [masked]"
    monkeypatch.delenv("A_TOKEN")
    with Redactor().active():
        assert mask(f"{SECRET}1 {SECRET}2") == f"{SECRET}1 {SECRET}2"


def test_a_redactor_knows_what_its_parent_learns_later():
    parent = Redactor()
    with parent.active():
        child = Redactor()
    parent.register(SECRET)
    assert child.mask(SECRET) == MASK


def test_a_redactor_tells_whether_it_has_masked():
    redactor = knowing(API_KEY=SECRET)
    redactor.mask(f"plain text that mentions {MASK}")
    assert not redactor.has_masked
    redactor.mask(SECRET)
    assert redactor.has_masked


def test_the_processs_secrets_are_masked_on_any_thread():
    with Redactor().active():
        redaction.register_for_process({"API_KEY": SECRET})
    seen = []
    timer = threading.Timer(0, lambda: seen.append(mask(SECRET)))
    timer.start()
    timer.join()
    assert seen == [MASK]


keys = st.text(string.ascii_letters + string.digits + "+/=_-\"\\'&é ", max_size=30).map(
    lambda end: SECRET + end.strip()
)
words = st.text(string.ascii_lowercase, min_size=1, max_size=15)


@given(keys, st.text(), st.text(), st.sampled_from([str, json.dumps, repr, quote]))
def test_a_secret_never_survives_in_any_spelling(key, before, after, spell):
    spelt = spell(key).replace("\\u00e9", "é")
    assert SECRET not in knowing(API_KEY=key).mask(before + spelt + after)


@given(keys, st.lists(st.text(st.characters(exclude_characters="@"))))
def test_masking_changes_nothing_but_the_secret(key, texts):
    texts = [f"<{text}>" for text in texts]
    assert knowing(API_KEY=key).mask(key.join(texts)) == MASK.join(texts)


@given(st.lists(words | st.integers(0, 10**12).map(str), min_size=1))
def test_words_or_numbers_as_passwords_never_change_free_text(values):
    redactor = knowing(**{f"DB{number}_PASSWORD": value for number, value in enumerate(values)})
    assert redactor.mask(" ".join(values)) == " ".join(values)


@given(st.lists(st.sampled_from([SECRET, "DB_PASS=", "word", "://", "app:", "@", "host", " ", '"', MASK])).map("".join))
def test_masking_twice_is_masking_once(text):
    redactor = knowing(API_KEY=SECRET, DB_PASS="word")
    once = redactor.mask(text)
    assert redactor.mask(once) == once
