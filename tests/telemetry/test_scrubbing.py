import base64
import json
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_agent.records.scrubbing import cut, known_secrets, scrub
from otel_agent.records.wire import Message
from otel_agent.telemetry.content_format import fit_messages

BODY = "Ab3dEf6hIj9l" * 3
NOISE = base64.b64encode(random.Random(1).randbytes(3_000)).decode()


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        *(("use {} now", start + BODY) for start in ("sk-", "sk-ant-api03-", "gsk_", "AIza")),
        *(("line\n{}", start + BODY) for start in ("ghp_", "hf_", "xoxb-", "sk_live_")),
        ("密钥是{}。", "sk-" + BODY),
        ("id {}", "AKIA" + "A1B2" * 4),
        ("{}", f"eyJ{BODY}.eyJ{BODY}.{BODY}"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", BODY),
        ("Authorization: Bearer {}", BODY),
        ("{{'Authorization': 'Basic {}'}}", "dXNlcjpwYXNz"),
        ('{{"api_key": "{}"}}', "plain words"),
        ("X-Api-Key: {}", "f00dcafe1234"),
        ("DB_PASSWORD={}\n", "hunter22"),
        ("GITHUB_TOKEN={}", "f00dcafe1234"),
        ("postgres://app:{}@db/main", "hunter"),
        ("https://example.test/v1?alt=sse&key={}", BODY),
        ("data:image/png;base64,{}", NOISE[:100]),
        ('{{"data": "{}"}}', NOISE),
    ],
    ids=lambda value: value[:12],
)
def test_secrets_go_as_text_and_inside_json(form, secret):
    text = form.format(secret)
    for _ in range(3):
        clean = scrub(text)
        assert secret[-6:] not in clean and secret[8:20] not in (clean if len(secret) > 20 else [])
        if text != form.format(secret):
            json.loads(clean)
        text = json.dumps({"content": text}, ensure_ascii=False)


LABELLED = [
    ("Pwd={};", "x"),
    ("Server=db;Uid=sa;Pwd={};Encrypt=yes", "two words"),
    ("Server=db; Password={}", "letters"),
    ("Driver=x;PWD={};", "{a;b}"),
    ("AccountName=a;AccountKey={};EndpointSuffix=b", "AbCd+/ef=="),
    ("SharedAccessKeyName=root;SharedAccessKey={}", "AbCd+/ef="),
    ("host=db password={} user=app", "letters"),
    ("A=1\nSECRET_KEY_BASE={}\nB=2", "abcdef"),
    ("export DB_PASS={}", "p@ss,w&rd"),
    ("MYSQL_PWD={}", "1234"),
    ("STRIPE_KEY={}", "f00dcafe1234"),
    ("spring.datasource.password={}", "letters"),
    ("[client]\npassword = {}\n", "letters"),
    ("grant_type=code&client_secret={}&scope=all", "abc"),
    ("password: {}", "letters"),
    ("user: bob, password: {}, host: db", "letters"),
    ("db:\n  password: {}  # change it\n  port: 1", "pässe"),
    ("auth:\n  token: {}\n", "letters"),
    ("  client_secret: {}\r\n", "abc"),
    ("passphrase: {}\n", "correct horse battery"),
    ('{{"token": "{}"}}', "x"),
    ('{{"token": "{}", "token_id": 5}}', "hello"),
    ('{{"token": "{}"}}, "logprobs": null', "hello"),
    ('{{"passphrase": "{}"}}', 'it\'s \\"so\\" \\\\ long'),
    ("{{'idToken': '{}', 'n': 1}}", "x"),
    ('{{"clientSecret":"{}"}}', "ab"),
    ("<password>{}</password>", "letters"),
    ("Set-Cookie: {}\r\nServer: x", "sid=abc; Path=/; HttpOnly"),
    ("curl -H 'Cookie: {}' x", 'a=b; c="d"'),
    ('{{"set-cookie": ["{0}", "{0}"], "n": "a=b"}}', "sid=abc"),
    ("[('Set-Cookie', '{}')]", "sid=abc"),
    ('{{"Authorization": "{}"}}', "f00dcafe1234f00dcafe"),
]


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize(("form", "secret"), LABELLED)
def test_a_labelled_value_goes_and_nothing_else(form, secret, ensure_ascii):
    text, clean = form.format(secret), form.format("[scrubbed]")
    for _ in range(4):
        assert scrub(text) == scrub(clean) == clean
        text, clean = (json.dumps([each], ensure_ascii=ensure_ascii) for each in (text, clean))


@pytest.mark.parametrize("form", ["password: {}", "token: {}", "pwd = {}"])
def test_exported_texts_are_scrubbed_at_their_edges(form):
    messages = [Message("user", text) for text in ("one", form.format("letters"), "two")]
    assert "letters" not in fit_messages(messages, 10_000, ()).json


@pytest.mark.parametrize(
    ("stored", "original"),
    [
        ('"password": "[scrubbed]\'s mine"', '"password": "that\'s mine"'),
        ("DB_PASSWORD=[scrubbed],more", "DB_PASSWORD=hunter22,more"),
        ("Cookie: access_token=[scrubbed]; a=b", "Cookie: access_token=f00dcafe; a=b"),
        ("password = [scrubbed](x)", "password = base64.b64decode(x)"),
    ],
)
def test_text_that_an_earlier_release_scrubbed_still_compares_equal(stored, original):
    assert scrub(stored) == scrub(original)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("token", ["Hello", '"', "a\\", "\n", "password:"])
@pytest.mark.parametrize(
    "keys",
    [
        "token logprob bytes",
        "token bytes logprob",
        "bytes logprob token",
        "token tokenId logProbability",
    ],
)
def test_the_tokens_of_log_probabilities_stay(keys, token, indent):
    values = {"token": token, "bytes": [72], "tokenId": 7}
    text = json.dumps([{key: values.get(key, -1e-05) for key in keys.split()}], indent=indent)
    assert scrub(text) == text
    assert scrub(json.dumps(text)) == json.dumps(text)


@pytest.mark.parametrize(
    "unit", ["pwd=", "token=f(", "pwd: a ", "cookie:a", 'token":"a","logprob":1,"', "\\", ";pwd= "]
)
def test_time_is_linear(unit):
    def seconds(repeats):
        start = time.process_time()
        scrub("password=" + unit * repeats)
        return time.process_time() - start

    assert seconds(20_000) < 30 * seconds(2_000) + 0.05


@pytest.mark.parametrize(
    "text",
    [
        "a task-oriented-dialogue-system-2024 and sk-learn-compatible-estimators",
        'client = OpenAI(api_key=os.environ["KEY"], max_tokens=100000)',
        '{"password": {"type": "string"}, "next_page_token": "abc123def456", "nextToken": "abc"}',
        '{"content":"Enter your password:"}}],"secret":12345678}',
        "The secret: patience. A password is required. The bearer of bad news.",
        "https://example.test:8080/a@b and call_Ab3dEf6hIj9lAb3dEf6hIj9l",
        "connect(user=user, password=pw)\nf(\n  token=tok,\n  api_key=api_key\n)",
        "class A:\n  password: str\n  token: Token | None = None\n  api_key: Optional[str]\n",
        "def f(password: str, token: int):\n  token = tok\n  secret = args.secret",
        "if token == other: pass\nthis.password=password;\ntoken = base64.b64encode(raw)",
        "PWD=/home/a\nTOKEN=$TOKEN\nAPI_KEY=<your key>\npassword: ${PASSWORD}\nPRIMARY_KEY=id",
        "Unexpected token: foo\nReset your password: click the link.\nA cookie: chocolate",
        '{"eos_token": "</s>", "key": "a", "pass": "yes", "pwd": "/a", "secret": 1.5e+300}',
        "max_tokens: 100\ntime_to_first_token: fast\nsort_key=column1\npassword:\n  type: string",
        "ACGT" * 1_000,
        f'{{"signature":"{NOISE}"}} {{"embedding": "{NOISE}"}}',
    ],
    ids=lambda text: text[:20],
)
def test_ordinary_text_stays(text):
    assert scrub(text) == text
    assert scrub(json.dumps(text)) == json.dumps(text)


_WORDS = ["password", "api_key", "secret", ":", "=", " ", '"', "'", "\\", "\n", "ab12cd", "://"]
_WORDS += ["token", "Pwd", "Cookie", "passphrase", ";", ",", "{", "}", "[", "<", ">", "u"]
_TEXTS = st.lists(st.sampled_from([*_WORDS, "@", "bearer ", "sk-" + BODY, "é"])).map("".join)


@given(
    st.dictionaries(_TEXTS, _TEXTS | st.integers() | st.lists(_TEXTS)), st.sampled_from([None, 1])
)
def test_json_stays_json(value, indent):
    json.loads(scrub(json.dumps(value, indent=indent)))


def test_a_key_of_no_shape_is_known_by_its_variable():
    secrets = known_secrets({"AZURE_OPENAI_API_KEY": BODY, "SSH_KEY": "/home/a/.ssh/id_ed25519"})
    assert scrub(f"{BODY} /home/a/.ssh/id_ed25519", secrets) == "[scrubbed] /home/a/.ssh/id_ed25519"


@given(st.text(st.characters(exclude_categories=())), st.integers(0, 40))
def test_a_cut_is_by_bytes_and_valid(text, limit):
    head, was_cut = cut(text, limit)
    assert len(head.encode()) <= limit
    assert was_cut == (len(text.encode("utf-8", "replace")) > limit)


def test_a_cut_leaves_no_half_key():
    assert cut(f"use sk-{BODY}", 16) == ("use ", True)
