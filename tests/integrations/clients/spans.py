"""Read a model call's span."""


def tokens(span):
    return tuple(span.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))


def resends(span):
    return [dict(event.attributes) for event in span.events if event.name == "otel_agent.resend"]
