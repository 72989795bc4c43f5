import pytest

import otel_agent
from tests.support import bedrock
from tests.support.bedrock import MODEL, delta, frame, reply, tool_use, usage
from tests.support.provider import Send
from tests.support.telemetry import ours

exceptions = pytest.importorskip("botocore.exceptions")

HELLO = [{"role": "user", "content": [{"text": "Hello"}]}]
TOOLS = {"tools": [{"toolSpec": {"name": "search", "inputSchema": {"json": {"type": "object"}}}}]}


@pytest.fixture
def aws(provider, telemetry):
    client = bedrock.connect(provider)
    yield client
    client.close()


def tokens(span):
    return tuple(span.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))


def result(call_id, *content, **more):
    block = {"toolResult": {"toolUseId": call_id, "content": list(content), **more}}
    return {"role": "user", "content": [block]}


def test_cache_writes_are_priced_by_their_lifetime(telemetry, provider, aws):
    telemetry.start('[models."m"]\ninput = 1\noutput = 0\ncache_write = 1.25\ncache_write_1h = 2')
    details = [{"ttl": "5m", "inputTokens": 600}, {"ttl": "1h", "inputTokens": 400}]
    provider.will(reply(usage=usage(0, cacheWriteInputTokens=1000, cacheDetails=details)))
    aws.converse(modelId="m", messages=HELLO)
    assert tokens(telemetry.call()) == (1000, 5)
    assert ours(telemetry.call(), "cost.amount") == pytest.approx(0.00155)


def test_a_prompt_router_is_priced_as_the_model_that_answered(telemetry, provider, aws):
    arn = "arn:aws:bedrock:us-east-1:000000000000"
    invoked = {"promptRouter": {"invokedModelId": f"{arn}:inference-profile/us.{MODEL}"}}
    provider.will(reply(), reply(trace=invoked), reply())
    for model in (
        MODEL,
        f"{arn}:default-prompt-router/r",
        f"{arn}:application-inference-profile/p",
    ):
        aws.converse(modelId=model, messages=HELLO)
    direct, routed, opaque = telemetry.calls()
    assert ours(routed, "cost.amount") == ours(direct, "cost.amount") > 0
    assert ours(opaque, "cost.source") == "unpriced"


def test_a_streamed_tool_call_and_its_failure(telemetry, provider, aws):
    use = tool_use("search", page=1)
    named = {key: use["toolUse"][key] for key in ("toolUseId", "name")}
    start = frame("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": named}})
    pieces = [delta(1, toolUse={"input": piece}) for piece in ('{"pa', 'ge":1}')]
    provider.will(bedrock.stream(start, *pieces, stop="tool_use"), reply())
    list(aws.converse_stream(modelId=MODEL, messages=HELLO, toolConfig=TOOLS)["stream"])
    failed = result(named["toolUseId"], {"text": "gone"}, status="error")
    history = [*HELLO, {"role": "assistant", "content": [use]}, failed]
    aws.converse(modelId=MODEL, messages=history, toolConfig=TOOLS)

    (tool,) = telemetry.tools()
    assert (tool.name, ours(tool, "error.code")) == ("execute_tool search", "tool_failed")
    assert ours(telemetry.run(), "run.rounds") == 2


def test_a_cache_point_that_moves_and_an_image_keep_the_conversation(telemetry, provider, aws):
    point = {"cachePoint": {"type": "default"}}
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG" * 1000}}}
    provider.will(reply(), reply())
    first = aws.converse(modelId=MODEL, messages=[{"role": "user", "content": [image, point]}])
    more = {"role": "user", "content": [{"text": "And?"}, point]}
    history = [{"role": "user", "content": [image]}, first["output"]["message"], more]
    aws.converse(modelId=MODEL, messages=history)
    assert ours(telemetry.run(), "run.rounds") == 2


def test_a_stream_can_be_left_and_taken_up_again(telemetry, provider, aws):
    provider.will(bedrock.stream())
    stream = aws.converse_stream(modelId=MODEL, messages=HELLO)["stream"]
    assert "messageStart" in next(iter(stream))
    assert len(list(stream)) == 5
    assert tokens(telemetry.call()) == (10, 5)


def test_throttling_inside_a_stream(telemetry, provider, aws):
    provider.will(bedrock.frames(delta(text="Do"), bedrock.stream_error("throttlingException")))
    with pytest.raises(exceptions.EventStreamError), otel_agent.run():
        list(aws.converse_stream(modelId=MODEL, messages=HELLO)["stream"])
    assert ours(telemetry.call(), "error.code") == "rate_limited"
    assert ours(telemetry.run(), "error.code") == "rate_limited"


def test_a_guardrail_that_intervenes(telemetry, provider, aws):
    provider.will(reply(stop="guardrail_intervened", usage=usage(0, 0)))
    aws.converse(modelId=MODEL, messages=HELLO)
    assert ours(telemetry.call(), "truncated_flags") == ("content_filter",)
    assert ours(telemetry.run(), "run.outcome") == "ok"


def test_botocores_own_retry_policy(telemetry, provider):
    from botocore import config, session

    policy = config.Config(retries={"mode": "standard", "total_max_attempts": 2})
    where = {"endpoint_url": provider.origin, "config": policy, **bedrock.KEYS}
    client = session.Session().create_client("bedrock-runtime", "us-east-1", **where)
    provider.will(bedrock.error(429), reply())
    assert client.converse(modelId=MODEL, messages=HELLO)["ResponseMetadata"]["RetryAttempts"] == 1
    assert ours(telemetry.call(), "retry_reasons") == ("rate_limited",)


def test_wrong_arguments_raise_botocores_own_error(telemetry, aws):
    with pytest.raises(exceptions.ParamValidationError):
        aws.converse(modelId=MODEL, messages="Hello")
    assert ours(telemetry.call(), "error.code") == "app_error"


def test_other_aws_calls_pass_by(telemetry, provider):
    provider.will(Send({"TableNames": []}))
    assert bedrock.connect(provider, service="dynamodb").list_tables()["TableNames"] == []
    assert telemetry.spans() == []


def test_guards_edit_the_request_and_then_stop_the_loop(telemetry, provider, aws):
    telemetry.start(max_rounds=5, fallback_model="cheap", last_round=1, max_tool_result_tokens=100)
    history = list(HELLO)
    with pytest.raises(otel_agent.BudgetExceeded):
        for page in range(10):
            provider.will(reply(tool_use("search", f"tooluse_{page}abcdefgh", page=page)))
            said = aws.converse(modelId=MODEL, messages=history, toolConfig=TOOLS)["output"]
            long = {"json": {"page": "word " * 5_000}}
            history += [said["message"], result(f"tooluse_{page}abcdefgh", long)]

    last = provider.requests[-1]
    assert (len(provider.requests), last.path) == (6, "/model/cheap/converse")
    assert len(last.raw) < 6_000
    assert history[-1]["content"][0]["toolResult"]["content"] == [long]
