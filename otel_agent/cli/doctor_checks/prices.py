"""Which models in the store have no price."""

import json
from pathlib import Path

from otel_agent.cli.doctor_checks.check import Check
from otel_agent.settings.definitions import Settings
from otel_agent.store.database import StoreError, snapshot
from otel_agent.store.search import unpriced_models

MAX_MODELS = 20


def check_prices(store: Path, settings: Settings) -> list[Check]:
    if not store.exists():
        fix = "record some with `otel-agent run python agent.py`"
        return [Check("note", "prices", f"no runs to look at in {store}", fix)]
    try:
        with snapshot(store) as db:
            unpriced = unpriced_models(db)
    except StoreError as error:
        return [Check("fail", "store", "cannot be read", str(error))]
    checks = []
    for model, calls in list(unpriced.items())[:MAX_MODELS]:
        found = f"had no price in {calls:,} stored call{'s' * (calls != 1)}"
        if (own := settings.book.model(model)) is not None and own.rates and not own.broken:
            checks.append(Check("ok", model, f"{found}, and has one now"))
            continue
        fix = (
            f"in the OTEL_AGENT_CONFIG file, add [models.{json.dumps(model, ensure_ascii=False)}] "
            "with its input and output prices for a million tokens, or mark its host free"
        )
        checks.append(Check("warn", model, f"{found}, which costs and cost guards leave out", fix))
    if (more := len(unpriced) - MAX_MODELS) > 0:
        checks.append(Check("warn", "prices", f"{more:,} more models had no price"))
    return checks or [Check("ok", "prices", f"no call stored in {store} lacks one")]
