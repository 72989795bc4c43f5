#!/bin/sh
# Run the OpenAI and Anthropic tests on the oldest SDKs that we support, in a venv of their own.
# Other versions: tests/integrations/clients/oldest_sdks.sh openai==2.54.0 anthropic==1.17.0
set -eu
cd "$(dirname "$0")/../../.."
[ $# -gt 0 ] || set -- openai==1.0.0 anthropic==0.27.0 'httpx<0.28' 'wrapt<2'

venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
"${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
    . boto3 hypothesis pytest pytest-timeout "$@"

"$venv/bin/python" -m pytest -q -p no:cacheprovider -r fE \
    tests/integrations/clients/test_contract.py -k 'openai. or anthropic.'
"$venv/bin/python" -m pytest -q -p no:cacheprovider -r fE \
    tests/integrations/clients/test_openai_calls.py tests/integrations/clients/test_compatible_servers.py \
    tests/integrations/clients/test_anthropic_calls.py tests/integrations/clients/test_later_results.py \
    tests/integrations/clients/test_recordings.py tests/pricing/test_call_prices.py
