"""Hooks for model clients."""

from otel_agent.integrations.patching import Hook

CLIENT_HOOKS = (
    Hook("openai", "openai._base_client", "clients.openai"),
    Hook("anthropic", "anthropic._base_client", "clients.anthropic"),
    Hook("google-genai", "google.genai", "clients.google"),
    Hook("botocore", "botocore.client", "clients.bedrock"),
    Hook("litellm", "litellm", "clients.litellm"),
    Hook("litellm", "litellm.router_rust.core", "clients.litellm:install_router"),
    Hook("litellm", "litellm.messages.dispatch", "clients.litellm:install_native"),
)
