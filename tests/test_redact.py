import json
import re
import shlex
from collections import UserDict
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from suites import IMPATIENT

from pytest_procsafe._core.redact import command_line, escape, redact, secrets_of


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
        "cache[key] = value",
        "options.get('key', 'default')",
        "<key>Label</key>",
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


# Each is a shell's line, in which CANARY stands for the secret.
COMMANDS = [
    "mysql -uroot -pCANARY db",
    "/usr/bin/mysqldump -h mongo '-pCANARY CANARY' db",
    "docker exec db mariadb-dump -pCANARY",
    "mysqladmin password CANARY",
    "redis-cli -h mysql -a CANARY ping",
    "valkey-cli -a 'CANARY CANARY' ping",
    "redis-cli -u redis://:CANARY@127.0.0.1:6379",
    "redis-cli config set requirepass CANARY",
    "sshpass -p CANARY ssh host",
    "sshpass -v -pCANARY ssh host 'mysql -pCANARY'",
    "curl -uadmin:CANARY host",
    "curl -sSu 'admin:CANARY CANARY' host",
    "curl --proxy-user me:CANARY host",
    "curl -H X-Api-Key:CANARY host",
    "curl -H PRIVATE-TOKEN:CANARY host",
    "curl -H 'Cookie: a=CANARY; b=CANARY' host",
    "curl -b 'a=CANARY; b=CANARY' host",
    "openssl rsa -passin pass:CANARY -passout 'pass:CANARY CANARY'",
    "openssl enc -k CANARY",
    "docker login -u me -p CANARY registry",
    "helm registry login registry -p CANARY",
    "mongosh -u me -p CANARY",
    "ldapsearch -xw CANARY -s sub",
    "ldappasswd -s CANARY",
    "keytool -storepasswd -srcstorepass CANARY -new CANARY",
    "ssh-keygen -N CANARY",
    "sqlcmd -U sa -P CANARY",
    "smbclient -U me%CANARY //host/share",
    "sqlplus me/CANARY@db",
    "7z a -pCANARY out.7z",
    "app --authkey CANARY",
    "isql -k 'Uid=me;Pwd=CANARY;Database=d'",
]
INNOCENT_COMMANDS = [
    "mkdir -pv /var/lib/mysql",
    "sudo -u mysql mkdir -pv x",
    "ssh -p 22 host",
    "sshpass -f file ssh -p 22 host",
    "ls -a x",
    "mysql -p db -P3306",
    "redis-cli -u redis://127.0.0.1:6379 -p 6379",
    "docker run -u 1000:1000 --name mongo -p 27017:27017 my-auth:latest",
    "docker compose -p project up",
    "ldapsearch -W -s sub -a never",
    "curl -b jar.txt http://token:8000/",
    "gunicorn auth:app",
    "env PWD=/home/me OLDPWD=/ pytest tests/test_token.py::test_secret",
]
SPELLINGS = {
    "arguments": command_line,
    "sh -c": lambda argv: command_line(["sh", "-c", f"cd / && {shlex.join(argv)}; true"]),
    "traced": lambda argv: redact(f"starting\n+ {shlex.join(argv)}\ndone"),
    "list": lambda argv: redact(f"subprocess.run({json.dumps(argv)}, check=True)"),
    "string": lambda argv: redact(f'subprocess.run("{shlex.join(argv)}", shell=True)'),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_programs_own_way_to_take_a_password(command, spell):
    argv = shlex.split(command)
    shown = spell(argv)
    assert "CANARY" not in shown
    assert argv[0] in shown


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("command", INNOCENT_COMMANDS)
def test_the_same_letters_mean_nothing_to_other_programs(command, spell):
    assert "***" not in spell(shlex.split(command))


@pytest.mark.parametrize(
    "text",
    [
        '{"password" : "<a b>", "n": 1}',
        '{"password":"<a\\"b>"}',
        '"{\\"password\\": \\"<a b>\\", \\"n\\": 1}"',
        "{'password': b'<abc>'}",
        "{'pwd': '<abc>'}",
        "password     = <abc>",
        "[db]\r\npassword\t= <two words>\r\nuser = me",
        "db:\n  password: <two words>\n  user: me",
        "token =<abc> next",
        ":password => '<abc>'",
        'password: <str> = "<abc>"',
        'password = """<a\nb>"""',
        'os.environ["API_TOKEN"] = "<abc>"',
        'monkeypatch.setenv("API_TOKEN", "<abc>")',
        'get(url, auth=<(>"me", "<abc>"))',
        'cut off at token="<abc>',
        "Server=h;Pwd=<{a;b}>;Database=d",
        "Server=h;Password=<two words>;Database=d",
        "Cookie: <a=1; b=2> next",
        "https://x-access-token:<abc>@host/x",
        "CREATE USER me IDENTIFIED BY '<a b>';",
        "ALTER ROLE me WITH PASSWORD '<a b>';",
        "-----BEGIN EC PRIVATE KEY-----\n<abc\ndef\n>-----END EC PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\n<abc\n>-----END PRIVATE KEY-----\nserver started",
        "mysql -u me \\\n  -p<abc> db; mkdir -pv x",
        "sshpass -p <abc> ssh -p 22 host",
        'run("mysql -p<abc>", cwd="here")',
    ],
)
def test_just_what_is_in_angle_brackets_is_hidden(text):
    assert redact(re.sub("<([^>]*)>", r"\1", text)) == re.sub("<[^>]*>", "***", text)


@pytest.mark.parametrize(
    "text",
    [
        "<password>CANARY CANARY</password>\n<user>me</user>",
        "db:\n  password: |\n    CANARY\n    CANARY\n  user: me",
    ],
    ids=["xml", "yaml block"],
)
def test_a_value_that_stands_apart_from_its_name(text):
    assert "CANARY" not in redact(text)
    assert redact(text).splitlines()[-1] == text.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        ("GITHUB_PAT", "CANARY", {"CANARY"}),
        ("GH_PAT_RO", "CANARY", {"CANARY"}),
        ("AZURE_DEVOPS_EXT_PAT", "CANARY", {"CANARY"}),
        ("TF_VAR_azdo_pat", "1/2:CANARY", {"1/2:CANARY"}),
        ("PROFILE_PAT", "CANARY", {"CANARY"}),
        ("FILE_PAT", "*.json", set()),
        ("INCLUDE_PAT", "tests", set()),
        ("GITHUB_PATH", "/somewhere", set()),
        ("DB", "db://me:CAN%40ARY@h/x", {"CAN%40ARY", "CAN@ARY"}),
        ("DB", "db://me:CAN/ARY@h/x", {"CAN/ARY"}),
        ("REMOTE", f"https://{'CANARY' * 4}@h/x", {"CANARY" * 4}),
        ("BROKERS", "amqp://me:CANARY@h1//;amqp://me:CANARY@h2//", {"CANARY"}),
        ("DB", "db://somebody@h/x", set()),
        ("DB", "postgresql://me:postgres@h/x", set()),
        ("DB", "db://me:password@h/x", set()),
    ],
)
def test_which_values_of_a_variable_are_hidden_everywhere(monkeypatch, name, value, secrets):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # it has the value too
    assert secrets_of((), {name: value}) - secrets_of() == secrets


class LosingAVariable(UserDict):
    """As when another thread removes one while we read."""

    def __iter__(self):
        return iter(["GONE", *self.data])


def test_an_environment_that_changes_or_is_a_mock_does_not_break_a_spawn():
    with mock.patch("os.environ", LosingAVariable(PORT=8000, API_TOKEN="CANARY")):
        assert secrets_of() == {"CANARY"}


@pytest.mark.parametrize("text", ["HUB_PAT={}", "up --hub-pat {}", 'env["HUB_PAT"] = "{}"'])
def test_an_access_token_is_hidden_whole_and_a_pattern_is_not(text):
    text = text.format(token := "CANARY7" * 3 + "+CAN/ARY==")
    assert redact(text) == text.replace(token, "***")
    pattern = text.replace("HUB", "URL").replace("hub", "exclude")
    assert redact(pattern) == pattern


def test_a_known_value_does_not_hide_what_gives_another_away():
    assert redact("mysql -pCANARY", ["mysql"]) == "*** -p***"
    assert "CANARY" not in redact("password=CANARY", ["password"])


def test_overlapping_values_are_hidden_whole():
    assert redact("<abcdefgh>", ["abcde", "defgh"]) == "<***>"


def test_a_password_in_a_script_is_known_when_it_is_echoed():
    assert "two words" in secrets_of(["sh", "-c", "cd / && mysql -p'two words'"])


def test_a_leak_and_a_childs_output_show_no_password(suite):
    suite.write(
        "test_it.py",
        """
        import subprocess

        def test_leaks():
            subprocess.Popen(["sh", "-c", "sleep 600; redis-cli -a CANARY ping"])

        def test_fails(procs):
            script = "echo denied: $3; echo 'Uid=me;Pwd=CAN''ARY2;'; exit 1"
            procs.run(["sh", "-c", script, "sh", "sshpass", "-p", "CAN" + "ARY3"])
            assert False
        """,
    )
    result = suite.pytest("--tb=line", *IMPATIENT)
    [log] = suite.path.glob(".procsafe/**/*.log")
    assert "redis-cli -a *** ping" in result.output
    assert "denied: ***\nUid=me;Pwd=***;" in log.read_text()
    assert "CANARY" not in result.output + log.read_text() + suite.report_path.read_text()


@pytest.mark.parametrize(
    "piece",
    ["a", "-", "://", "token", "--key-", "://a:", "mysql ", "mysql -p'", '"curl",', "pwd={", " "],
)
def test_a_huge_argument_does_not_stall_us(piece):
    assert command_line([piece * 30_000 + "\n", "--token=abc"]).endswith("***")
