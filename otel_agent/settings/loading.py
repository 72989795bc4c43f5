"""Read the settings from the environment and the config file."""

import os
from collections.abc import Mapping

from otel_agent.settings.definitions import CONFIG_VARIABLE, Settings, read_settings, unquoted
from otel_agent.settings.values import Mistake

MAX_CONFIG_BYTES = 1_000_000


def _read_document(path: str) -> dict[str, object]:
    import tomllib

    with open(os.path.expanduser(path), "rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise ValueError("it is over 1 MB")
    return tomllib.loads(data.decode("utf-8-sig"))


def load_settings(environ: Mapping[str, str] = os.environ) -> tuple[Settings, list[Mistake]]:
    document, fix = None, None
    if path := unquoted(environ.get(CONFIG_VARIABLE, "")):
        try:
            document = _read_document(path)
        except OSError as error:
            fix = f"cannot read this file ({error.strerror}); correct the path"
        except UnicodeDecodeError:
            fix = "this file is not UTF-8; save it as UTF-8"
        except (ValueError, RecursionError) as error:
            fix = f"not a usable TOML file: {error}; correct that"
    settings, mistakes = read_settings(environ, document)
    if fix:
        fix += ". Until then its prices are unused and any guard in it is OFF"
        mistakes.insert(0, Mistake(CONFIG_VARIABLE, path, fix))
    return settings, mistakes
