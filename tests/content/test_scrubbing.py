import base64
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_agent.records.scrubbing import cut, known_secrets, scrub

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


@pytest.mark.parametrize(
    "text",
    [
        "a task-oriented-dialogue-system-2024 and sk-learn-compatible-estimators",
        'client = OpenAI(api_key=os.environ["KEY"], max_tokens=100000)',
        '{"password": {"type": "string"}, "next_page_token": "abc123def456", "token": "hello"}',
        '{"content":"Enter your password:"}}],"secret":12345678}',
        "The secret: patience. A password is required. The bearer of bad news.",
        "https://example.test:8080/a@b and call_Ab3dEf6hIj9lAb3dEf6hIj9l",
        "ACGT" * 1_000,
        f'{{"signature":"{NOISE}"}} {{"embedding": "{NOISE}"}}',
    ],
    ids=lambda text: text[:20],
)
def test_ordinary_text_stays(text):
    assert scrub(text) == text


_WORDS = ["password", "api_key", "secret", ":", "=", " ", '"', "'", "\\", "\n", "ab12cd", "://"]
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
