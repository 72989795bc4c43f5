"""What the same tokens would have cost on another model."""

from collections import defaultdict
from time import time_ns

from otel_agent.pricing.pricer import Pricer
from otel_agent.records.wire import Endpoint, Reply, Usage
from otel_agent.settings.definitions import Settings
from otel_agent.store.sums import ModelSums

MAX_MODELS_TRIED = 20


def swap_saving(
    chats: list[ModelSums], settings: Settings, currency: str, model: str
) -> tuple[float, int] | None:
    """What moving the calls of every costlier model to `model` would save, and how many move.

    Returns None if `model` has no price in that currency.
    """
    if currency not in (settings.currency, "USD"):
        return None
    pricer = Pricer(settings if currency == settings.currency else Settings())

    def price(usage: Usage, calls: int) -> float | None:
        reply = Reply(model=model, usage=usage, requests=max(calls, 1))
        return pricer.price(Endpoint("unknown"), model, reply, None, None, time_ns()).amount

    if price(Usage(1, 1), 1) is None:
        return None
    saved: defaultdict[str, float] = defaultdict(float)
    for chat in chats:
        # A dated name is the same model, whatever a gateway or a service tier charged for it.
        if chat.name != model and not chat.name.startswith(f"{model}-20"):
            usage = Usage(chat.input_tokens, chat.output_tokens, chat.cached_tokens)
            saved[chat.name] += (chat.spend.cost or 0.0) - (price(usage, chat.calls) or 0.0)
    costlier = {name for name, amount in saved.items() if amount > 0}
    return sum(saved[name] for name in costlier), sum(c.calls for c in chats if c.name in costlier)


def cheapest_in_use(chats: list[ModelSums], settings: Settings, currency: str) -> str | None:
    names = list(dict.fromkeys(chat.name for chat in sorted(chats, key=lambda c: -c.calls)))
    if len(names) < 2:
        return None
    savings = {
        name: found[0]
        for name in names[:MAX_MODELS_TRIED]
        if (found := swap_saving(chats, settings, currency, name)) and found[0]
    }
    return max(savings, key=savings.__getitem__, default=None)
