#!/bin/sh
# Run our patches beside OpenTelemetry's standard instrumentations. These need a venv of their own,
# because `opentelemetry-instrument` would load them in every other test that starts a program.
# Arguments go to pytest.
set -eu
cd "$(dirname "$0")/../../.."
make --silent .venv/bin/uv

venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
.venv/bin/uv venv --quiet --python .venv/bin/python "$venv"
.venv/bin/uv pip install --quiet --compile-bytecode --python "$venv" --editable . \
    boto3 celery httpx hypothesis openai pytest pytest-timeout requests \
    opentelemetry-instrumentation-asyncio \
    opentelemetry-instrumentation-botocore \
    opentelemetry-instrumentation-celery \
    opentelemetry-instrumentation-httpx \
    opentelemetry-instrumentation-requests \
    opentelemetry-instrumentation-threading

"$venv/bin/python" -m pytest -q -p no:cacheprovider tests/integrations/neighbours "$@"
