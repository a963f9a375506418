"""Secrets are masked however they are spelt, and ordinary text is not."""

import base64
import html
import itertools
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from made_up_secrets import CORE, made_up

from whydied.model import InputError
from whydied.model.run import Stacks
from whydied.model.stack import Frame, Thread
from whydied.probe.secrets import Secrets, is_secret
from whydied.store.masking import Masker, restored

ESCAPES = {
    "plain": str,
    "repr": repr,
    "repr in a sentence": lambda value: repr(f"""it's "{value}" """),
    "bytes": lambda value: repr(value.encode()),
    "json": json.dumps,
    "json in UTF-8": lambda value: json.dumps(value, ensure_ascii=False),
    "url": lambda value: quote(value, safe=""),
    "path": quote,
    "form": quote_plus,
    "shell": shlex.quote,
    "html": html.escape,
    "pytest's id": lambda value: value.encode("unicode_escape").decode(),
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_every_spelling_is_masked_and_can_be_restored(escape):
    for value in map(made_up, range(200)):
        secrets, text = Secrets({"API_TOKEN": value}), f"sent {escape(value)} twice: {escape(value)}."
        hidden = secrets.mask(text)

        assert CORE not in hidden, value
        assert hidden.startswith("sent ")
        assert secrets.mask(hidden) == hidden
        assert secrets.unmask(hidden) == text


@pytest.mark.parametrize("user", ["", "me:", "you:", "them:"])
def test_base64_keeps_at_most_a_digit_at_each_end(user):
    for value in map(made_up, range(100)):
        encoded = base64.b64encode(f"{user}{value}".encode()).decode().rstrip("=")
        before, _, rest = Secrets({"DB_PASSWORD": value}).mask(encoded).partition("<secret:DB_PASSWORD:")

        assert len(before) <= len(user) * 4 // 3 + 1
        assert len(rest.partition(">")[2]) <= 1


@pytest.mark.parametrize("name", ["MYSQL_PWD", "PGPASS", "PGPASSWORD", "SSHPASS", "npm_config_token"])
def test_names_of_secrets(name):
    assert is_secret(name, "made-up")


@pytest.mark.parametrize("name", ["PWD", "OLDPWD", "GIT_ASKPASS", "CACHE_BYPASS", "TOKENIZERS_PARALLELISM"])
def test_names_of_other_things(name):
    assert not is_secret(name, "made-up")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest --api-token=MadeUp1", "pytest --api-token=<secret:API_TOKEN>"),
        ("pytest --password MadeUp1 -q", "pytest --password <secret:PASSWORD> -q"),
        ("pytest --db mysql://u:MadeUp1@db.invalid/x", "pytest --db mysql://u:<secret:DB_PASSWORD>@db.invalid/x"),
        ("pytest --dbpass=MadeUp1", "pytest --dbpass=<secret:DBPASS>"),
        ("pytest --header='X-Api-Key: MadeUp1'", "pytest --header=X-Api-Key: <secret:X_API_KEY>"),
        ("pytest -H 'Authorization: Token MadeUp1'", "pytest -H Authorization: Token <secret:AUTHORIZATION>"),
        ("pytest --conn='Server=x;Uid=u;Pwd=MadeUp1'", "pytest --conn=Server=x;Uid=u;Pwd=<secret:CONNECTION_PASSWORD>"),
        ("pytest --url=https://MadeUp123@git.invalid/x", "pytest --url=https://<secret:URL_PASSWORD>@git.invalid/x"),
        ("env MYSQL_PWD=MadeUp1 pytest", "env MYSQL_PWD=<secret:MYSQL_PWD> pytest"),
        ("sh -c 'make; pytest --token \"MadeUp 1\"'", 'sh -c make; pytest --token "<secret:TOKEN>"'),
        ("t --token=MadeUp1 --token=MadeUp2", "t --token=<secret:TOKEN> --token=<secret:TOKEN_2>"),
    ],
)
def test_secrets_of_a_command(command, expected):
    words = shlex.split(command)

    assert " ".join(map(Secrets({}, words).mask, words)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "SyntaxError: unexpected token: NEWLINE",
        "test_lexer.py::test_it[token=NUMBER]",
        "test_urls.py::test_it[http://user:password@host/]",
        "connect(password=None, token=self.next_token())",
        "Invalid password: expected a string",
        "password = os.environ['DB_PASSWORD']",
        "if token == 'IDENTIFIER' or token in ('+', 'while'): load(tokenizer='bert-base-uncased')",
        "fields = ('user', 'password', 'host_name'); author = 'Somebody'",
        "url = 'token=' + quote(value) + '&page=1'",
        "login(password=f'{word}', key='temperature')",
        "could not connect to postgres",
        "/home/runner/work/runner.py in test_runner_starts",
        "pytest --tokenizer=bert-base --max-tokens 100000 --no-token tests/unit -k password",
    ],
)
def test_ordinary_text_stays(text):
    environ = {"PGPASSWORD": "postgres", "VM_PASSWORD": "runner", "USE_AUTH": "1", "PRIVATE_HOME": "/home"}
    command = text.split() if text.startswith("pytest ") else ()

    assert Masker(Secrets(environ, command)).text(text) == text


@pytest.mark.parametrize("name", ["password", "self.api_key", "DB_PASS", "token", "clientSecret", "secret_2"])
@pytest.mark.parametrize(
    "line",
    [
        "connect({name}={string}, mode='fast')",
        "connect({name} = {string}, mode = 'fast')",
        "{name}: dict[str, bytes] | None = {string}; mode = 'fast'",
        "if ({name} := {string}): run('fast')",
        "{{'{name}': {string}, 'mode': 'fast'}}",
        "settings['{name}'] = {string}  # 'fast'",
        "assert {name} == {string} and mode == 'fast'",
        "assert {name} in ({string}, {string}) and mode == 'fast'",
        "{name} = SecretStr({string} {string}); mode = 'fast'",
        "{name} = os.environ.get('NAME', {string}) or {string}; mode = 'fast'",
        "user, {name} = 'me', {string}; mode = 'fast'",
        "monkeypatch.setenv('{name}', {string}); mode = 'fast'",
        "assert {string} != {name} and mode == 'fast'",
    ],
)
def test_a_literal_in_a_source_line_is_masked_and_its_neighbours_stay(name, line):
    for prefix, quote_mark in itertools.product(["", "b", "f", "Rb", "u"], ["'", '"', "'''", '"""']):
        string = f"{prefix}{quote_mark}a {CORE} @&)], {CORE}{quote_mark}"
        hidden = Masker(Secrets({})).text(line.format(name=name, string=string))

        assert CORE not in hidden
        assert "'fast'" in hidden
        assert Masker(Secrets({})).text(hidden) == hidden


@pytest.mark.parametrize("text", ['password = """Zq7Xk9', 'secret = """\nZq7Xk9\nZq7Xk9"""', r"pwd = 'a\'b Zq7Xk9'"])
def test_a_literal_that_is_cut_or_spans_lines_or_holds_a_quote(text):
    assert CORE not in Masker(Secrets({})).text(text)


def test_a_password_that_is_a_word_is_masked_where_it_stands_alone():
    assert Secrets({"VM_PASSWORD": "runner"}).mask("tried 'runner'") == "tried '<secret:VM_PASSWORD>'"


def test_the_key_of_a_connection_string_is_masked_alone_too():
    secrets = Secrets({"STORAGE": "AccountName=a;AccountKey=MadeUp1==;Suffix=b"})

    assert secrets.mask("refused MadeUp1==") == "refused <password:STORAGE>"


def test_stacks_are_masked():
    def stacks(text):
        frame = Frame("python", function=f"get_{text}", file=f"/cache/{text}/it.py", line=3)
        return Stacks(time=1.0, ending=1, threads=(Thread(7, text, (frame,)),))

    masker = Masker(Secrets({"API_TOKEN": "MadeUp1", "PASSWORD": "python"}))

    assert masker.value(stacks("MadeUp1")) == stacks("<secret:API_TOKEN>")


def test_a_command_from_a_log_gives_its_own_secrets_away(monkeypatch):
    monkeypatch.delenv("TOKEN", raising=False)
    death = {"next": ["sh -c 'pytest --token MadeUp_1'  # why"], "command": ["tox", "--password", "MadeUp_2"]}

    assert Masker(Secrets({})).value(death) == {
        "next": ["""sh -c 'pytest --token '"${TOKEN:?}"  # why"""],
        "command": ["tox", "--password", "<secret:PASSWORD>"],
    }


def test_a_stored_command_gets_its_secret_back_or_asks_for_it(monkeypatch):
    monkeypatch.delenv("API_TOKEN", raising=False)
    with pytest.raises(InputError, match="Set API_TOKEN"):
        restored("--api-token=<secret:API_TOKEN>", "7")

    monkeypatch.setenv("API_TOKEN", "MadeUp1")
    assert restored("--api-token=<secret:API_TOKEN>", "7") == "--api-token=MadeUp1"
