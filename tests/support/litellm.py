"""LiteLLM's routes, each aimed at a server of ours with a dummy key."""

from tests.integrations.clients import anthropic_wire
from tests.support import bedrock, google

MODELS = {
    "anthropic": anthropic_wire.MODEL,
    "bedrock": bedrock.MODEL,
    "gemini": google.MODEL,
    "ollama": "llama3.2",
    "ollama_chat": "llama3.2",
    "cohere_chat": "command-r",
}


def route(provider, server, model=None):
    import litellm

    litellm.suppress_debug_info = True
    options = {"model": f"{provider}/{model or MODELS.get(provider, 'gpt-4o-mini')}"}
    if provider == "bedrock":
        return {
            **options,
            **bedrock.KEYS,
            "aws_region_name": "us-east-1",
            "api_base": server.origin,
        }
    is_like_openai = provider in ("openai", "hosted_vllm")
    return {
        **options,
        "api_key": "test",
        "api_base": server.url if is_like_openai else server.origin,
    }


async def settle():
    """Close what LiteLLM keeps for this event loop."""
    import litellm

    await litellm.close_litellm_async_clients()
