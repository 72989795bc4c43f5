"""The closed sets of values that spans, metrics and the store share."""

from typing import Literal

Outcome = Literal["ok", "degraded", "failed", "stopped", "unfinished"]
RunKind = Literal["explicit", "framework", "inferred", "process"]
RetryLevel = Literal["sdk", "reask", "tool", "run"]
CostSource = Literal["provider", "custom", "table", "assumed", "estimated", "unpriced"]
ContextPart = Literal["system", "tool_definitions", "history"]
Layer = Literal["provider", "tool", "model_output", "context", "validator", "program"]

Flag = Literal[
    "output_limit",
    "tool_arguments",
    "content_filter",
    "stream_incomplete",
    "context_overflow",
    "context_trimmed",
    "tool_result",
    "input_suspected",
    "captured_content",
]

ErrorCode = Literal[
    "rate_limited",
    "quota_exhausted",
    "auth",
    "timeout",
    "connection",
    "provider_error",
    "bad_request",
    "context_length_exceeded",
    "content_filtered",
    "output_rejected",
    "tool_failed",
    "cancelled",
    "app_error",
]

FindingKind = Literal[
    "silent_retry",
    "billed_retry",
    "tool_failure_loop",
    "repeated_tool_call",
    "duplicate_write",
    "bad_tool_arguments",
    "unknown_tool",
    "ignored_tool_error",
    "empty_result",
    "oversized_tool_result",
    "context_snowball",
    "cache_miss",
    "heavy_system_prompt",
    "over_budget",
]
