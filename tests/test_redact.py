import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_procsafe._core.redact import command_line, escape, redact


@pytest.mark.parametrize(
    ("argv", "shown"),
    [
        (["app", "--token=abc"], "app --token=***"),
        (["app", "--password", "two words", "-v"], "app --password *** -v"),
        (["app", "--db-password=two 'words'"], "app --db-password=***"),
        (["app", "--token", "-starts-with-a-dash"], "app --token ***"),
        (["redis-server", "--requirepass", "abc"], "redis-server --requirepass ***"),
        (["env", "AWS_SECRET_ACCESS_KEY=abc", "app"], "env AWS_SECRET_ACCESS_KEY=*** app"),
        (["java", "-Dssl.keyStorePassword=abc"], "java -Dssl.keyStorePassword=***"),
        (["git", "https://u:p@ss@host/x"], "git https://u:***@host/x"),
        (["psql", "postgres://u:a/b@h/db"], "psql postgres://u:***@h/db"),
        (["app", "u:abc@tcp(h)/db"], "app u:***@tcp(h)/db"),
        (["git", "https://abc@host/x"], "git https://***@host/x"),
        (["curl", "https://host/?a=1&api_key=abc"], "curl https://host/?a=1&api_key=***"),
        (["curl", "-u", "me:abc"], "curl -u me:***"),
        (["curl", "-H", "Authorization: Bearer abc"], "curl -H Authorization: *** ***"),
        (["sh", "-c", "app --api-key 'a b' && x"], "sh -c app --api-key '***' && x"),
        (["app", '{"password": "a b", "n": 1}'], 'app {"password": "***", "n": 1}'),
        (["psql", "host=h password=abc user=u"], "psql host=h password=*** user=u"),
    ],
)
def test_secrets_are_hidden(argv, shown):
    assert command_line(argv) == shown


@pytest.mark.parametrize(
    "line",
    [
        "gunicorn app:wsgi --bind 127.0.0.1:8000 --workers=4",
        "curl http://localhost:8000/keys --keyboard us --bypass x --passive y",
        "npm view http://localhost:4873/@scope/package",
        "app --no-auth --port 80",
        "assert token == 'expected'",
    ],
)
def test_the_rest_is_left_alone(line):
    assert command_line(line.split()) == line


def test_a_secret_variables_value_is_hidden_wherever_it_stands(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "from-ours")
    theirs = {"MYSQL_PWD": "from-theirs", "PWD": "/home", "USE_AUTH": "1"}
    argv = ["app", "-xfrom-ours", "from-theirs", "/home", "1"]
    assert command_line(argv, theirs) == "app -x*** *** /home 1"


@given(st.text(st.characters(exclude_categories=[])))
def test_escaped_text_is_printable(text):
    assert escape(text).isprintable()


@pytest.mark.parametrize("piece", ["a", "-", "://", "token", "--key-", "://a:"])
def test_a_huge_argument_does_not_stall_us(piece):
    assert redact(piece * 30_000 + " --token=abc").endswith("***")
