"""The price file as people write it."""

import pytest

from otel_agent.settings.loading import load_settings

CLEAN = """\
currency = "CNY"
usd_rate = 7.1

[models."qwen3.5-max"]
input = 2.5
output = 10
cache_read = 0.5

[hosts."localhost:11434"]
free = true
"""


@pytest.fixture
def read(tmp_path):
    def load(text):
        (tmp_path / "prices.toml").write_bytes(text.encode())
        return load_settings({"OTEL_AGENT_CONFIG": str(tmp_path / "prices.toml")})

    return load


@pytest.mark.parametrize(
    "old, new",
    [
        ("\n", "\r\n"),
        ("currency", "\ufeffcurrency"),
        ('"CNY"', '"rmb"'),
        ("qwen3.5-max", " Qwen3.5-Max "),
        ("[models", "[Models"),
        ("cache_read", "Cache-Read"),
        ("2.5", '"2.5"'),
        ("true", '"Yes"'),
        ("localhost:11434", "http://LOCALHOST:11434/v1"),
    ],
)
def test_another_spelling_reads_the_same(read, old, new):
    assert read(CLEAN.replace(old, new)) == (read(CLEAN)[0], [])


@pytest.mark.parametrize(
    "old, new, said",
    [
        ("2.5", '"2,5"', "input = '2,5': write a number such as 2.5"),
        ("2.5", '"¥2.5"', "no symbol"),
        ("2.5", "-1", "not negative"),
        ("2.5", "nan", "write a number"),
        ("2.5", "true", "write a number"),
        ("2.5", "2.5e-6", "one token's price; per million it is 2.5"),
        ("input", "inputs", "did you mean input"),
        ("output = 10\n", "", "add output"),
        ("output = 10", "output = 10\nOutput = 11", "given twice"),
        ("cache_read = 0.5", "long_context = { input = 5 }", "add above"),
        ("cache_read = 0.5", 'long_context = { above = "32k", input = 5 }', "plain digits"),
        ("cache_read = 0.5", "service_tiers = { flex = 0.5 }", "write a table"),
        ("[hosts", '[models."QWEN3.5-MAX"]\ninput = 1\noutput = 1\n[hosts', "listed twice"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_the_model_unpriced(read, old, new, said):
    settings, (mistake,) = read(CLEAN.replace(old, new))
    assert said in str(mistake) and "qwen3.5-max" in str(mistake).lower()
    assert settings.book.model("qwen3.5-max").broken
    assert settings.book.host("localhost", 11434).free


@pytest.mark.parametrize(
    "old, new, said",
    [
        ('"qwen3.5-max"', "qwen3.5-max", "in quotes"),
        ("usd_rate = 7.1", "", "add usd_rate"),
        ("cache_read = 0.5", 'currency = "EUR"', 'set currency = "EUR"'),
        ("free = true", 'free = true\n[hosts."http://localhost:11434/v2"]', "listed twice"),
        ("free = true", "fee = -1", "not negative"),
    ],
)
def test_other_mistakes_get_one_message(read, old, new, said):
    _, (mistake,) = read(CLEAN.replace(old, new))
    assert said in str(mistake)


@pytest.mark.parametrize(
    "name",
    ["qwen3.5-max-2026-01-23", "Qwen3.5-Max-0123", "qwen3.5-max@20260123", "qwen3.5-max-latest"],
)
def test_a_dated_name_finds_its_model(read, name):
    book = read(CLEAN)[0].book
    assert book.model(name).rates["input"] == 2.5
    assert book.model(f"{name}-mini") is None


def test_an_ipv6_host(read):
    assert read('[hosts."http://[::1]:8000/v1"]\nfree = true')[0].book.host("::1", 8000).free
