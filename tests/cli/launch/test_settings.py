"""Settings as people type and save them."""

import pytest

from otel_agent.settings.loading import load_settings

CLEAN = 'max_rounds = 20\nguard_mode = "warn"\n\n[models."m-1"]\ninput = 1\noutput = 2\n'


def from_file(tmp_path, data):
    (tmp_path / "config.toml").write_bytes(data)
    return load_settings({"OTEL_AGENT_CONFIG": str(tmp_path / "config.toml")})


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"\n\n{CLEAN}\n\n".encode(),
        CLEAN.upper().encode(),
        CLEAN.replace("max_rounds = 20", 'max-rounds = "20"').encode(),
    ],
)
def test_a_file_gives_the_same_settings_however_it_was_saved(tmp_path, saved):
    clean = from_file(tmp_path, CLEAN.encode())
    assert (clean[0].max_rounds, clean[1]) == (20, [])
    assert from_file(tmp_path, saved) == clean


@pytest.mark.parametrize("typed", ["50000", " 50000\r", '"50000"', "50,000", "50_000", "5e4"])
def test_a_count_as_typed(typed):
    settings, mistakes = load_settings({"OTEL_AGENT_MAX_RUN_TOKENS": typed})
    assert (settings.max_run_tokens, mistakes) == (50_000, [])


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("MAX_RUN_TOKENS", "50.000", "plain digits"),
        ("MAX_RUN_COST", "2,50", "no symbol, unit or comma"),
        ("MAX_RUN_COST", "nan", "This guard is OFF"),
        ("MAX_RUN_COST", "0", "above 0"),
        ("MAX_COST", "5", "did you mean OTEL_AGENT_MAX_RUN_COST"),
        ("TOOLS", "agent.py:TOOLS", "module:NAME"),
        ("CURRENCY", "CNY", "add usd_rate"),
        ("CONFIG", "/no/such/file.toml", "cannot read this file"),
    ],
)
def test_a_mistake_names_the_value_and_the_fix(key, value, words):
    (mistake,) = load_settings({f"OTEL_AGENT_{key}": value})[1]
    assert repr(value) in str(mistake)
    assert words in str(mistake)


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (b"max_rounds = ", "not a usable TOML file"),
        (b"#" * 1_000_001, "over 1 MB"),
        (b"[guards]\nmax_rounds = 5", "settings go at the top of the file"),
    ],
    ids=["utf-16", "syntax", "size", "table"],
)
def test_a_file_that_cannot_be_used_says_that_its_guards_are_off(tmp_path, saved, words):
    (mistake,) = from_file(tmp_path, saved)[1]
    assert words in str(mistake)
    assert "OFF" in str(mistake)


def test_the_environment_wins_over_the_file(tmp_path):
    (tmp_path / "config.toml").write_text(CLEAN)
    environ = {"OTEL_AGENT_CONFIG": str(tmp_path / "config.toml"), "OTEL_AGENT_MAX_ROUNDS": "3"}
    settings, _ = load_settings(environ | {"OTEL_AGENT_GUARD_MODE": ""})
    assert (settings.max_rounds, settings.guard_mode) == (3, "warn")


def test_amounts_in_a_currency_that_cannot_be_read_are_not_charged_as_dollars(tmp_path):
    text = 'currency = "CNY."\nusd_rate = 7\n[tools.search]\ncost = 1\n[hosts.gateway]\nfee = 1'
    settings, (mistake,) = from_file(tmp_path, text.encode())
    assert "three-letter code" in str(mistake)
    assert (settings.book.tool("search").cost, settings.book.host("gateway", 443).fee) == (None, 0)
