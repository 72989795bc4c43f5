"""Which libraries are installed, and whether our hooks work with them."""

import json
import os
import subprocess
import sys
from typing import Any

from otel_agent.cli.doctor_checks.check import Check
from otel_agent.cli.doctor_probe import HOOKS
from otel_agent.integrations.patching import installed_version

IMPORT_SECONDS = 180  # for all libraries together
# LiteLLM downloads two tables as it is imported, unless told not to.
_NO_DOWNLOADS = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_COMPATIBLE = "call it through LiteLLM, or the OpenAI SDK with its base_url"
_UNHOOKED = {
    "aiobotocore": "for Bedrock, use boto3 or LiteLLM",
    "google-generativeai": "move to google-genai",
    "cohere": _COMPATIBLE,
    "dashscope": _COMPATIBLE,
    "groq": _COMPATIBLE,
    "mistralai": _COMPATIBLE,
    "ollama": _COMPATIBLE,
    "together": _COMPATIBLE,
}


def _probe(names: list[str]) -> list[dict[str, Any]]:
    """Import the libraries in another process, because an import can crash, print or hang."""
    results: list[dict[str, Any]] = []
    while rest := names[len(results) :]:
        # -P keeps a folder of the user's, such as `agents` or `mcp`, from hiding a library.
        line = [sys.executable, "-P", "-m", "otel_agent.cli.doctor_probe", *rest]
        try:
            ended = subprocess.run(
                line, env=os.environ | _NO_DOWNLOADS, capture_output=True, timeout=IMPORT_SECONDS
            )
            printed, why = ended.stdout, f"the process ended with status {ended.returncode}"
        except subprocess.TimeoutExpired as late:
            printed, why = late.stdout or b"", f"it took over {IMPORT_SECONDS} s"
        results += [json.loads(row) for row in printed.splitlines() if row.startswith(b'{"')]
        if len(results) < len(names):
            results.append({"error": why})
    return results


def _check_library(name: str, version: str, result: dict[str, Any]) -> Check:
    if "error" in result:
        found = f"{version} cannot be imported: {result['error'][:300]}"
        return Check("warn", name, found, f"if you use it: pip install --upgrade {name}")
    fix = f"upgrade otel-agent, or use a version of {name} that docs/libraries.md lists"
    if "ours" in result:
        return Check("fail", name, f"{version} broke our hook ({result['ours']})", fix)
    if missing := result["missing"]:
        return Check("fail", name, f"{version} is not fully hooked: no {', '.join(missing)}", fix)
    return Check("ok", name, f"{version} is hooked")


def check_libraries() -> list[Check]:
    known = dict.fromkeys(hook.library for hook in HOOKS)
    present = {name: version for name in known if (version := installed_version(name))}
    results = _probe(list(present))
    checks = [
        _check_library(*each, result) for each, result in zip(present.items(), results, strict=True)
    ]
    for name, fix in _UNHOOKED.items():
        if version := installed_version(name):
            checks.append(
                Check("note", name, f"{version} has no hook: its calls are not seen", fix)
            )
    if not present:
        fix = "install otel-agent in the same environment as your agent, and run this there"
        checks.append(Check("warn", "libraries", f"{sys.executable} has none that we hook", fix))
    elif absent := [name for name in known if name not in present]:
        checks.append(Check("note", "not installed", ", ".join(absent)))
    return checks
