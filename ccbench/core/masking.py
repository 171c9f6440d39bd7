"""The one filter for all that is stored or shown: secrets by name and by value, and control characters."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

MASK = "***"
_SECRET_NAME = re.compile(
    r"(?<!_P)KEY|TOKEN(?!IZER)|SECRET|PASSW|PASSPH|PASSCODE|CREDENTIAL|_PWD$|(^|_)(PASS|PSK|AUTH)(_|$)", re.IGNORECASE
)  # an InfiniBand PKEY is a partition's number
_IN_URL = re.compile(r"(://[^\s:/@]*:)[^\s/]+(?=@)|([?&][\w-]*(?:token|key|sig|secret|password)[\w-]*=)[^\s&]+", re.I)
_TOKEN = re.compile(r"\b(?:hf_|gh[pousr]_|glpat-|nvapi-|xox[abp]-|sk-)[\w-]{20,}|\bAKIA[0-9A-Z]{16}\b")
_SHORTEST_SECRET = 8  # a shorter value would be found in any text
_learnt: set[str] = set()


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def learn_secrets(variables: Mapping[str, str]) -> None:
    """Their values are masked from now on wherever they stand, as those of the environment are."""
    _learnt.update(_secret_values(variables))
    _known.cache_clear()


def _secret_values(variables: Mapping[str, str]) -> set[str]:
    named = (value for name, value in variables.items() if is_secret(name))
    return {value for value in named if len(value) >= _SHORTEST_SECRET and not value.startswith("/")}


@cache
def _known() -> list[str]:
    return sorted(_learnt | _secret_values(os.environ), key=len, reverse=True)


def masked(text: str) -> str:
    if len(text) < _SHORTEST_SECRET:
        return text
    for secret in _known():
        text = text.replace(secret, MASK)
    return _TOKEN.sub(MASK, _IN_URL.sub(rf"\1\2{MASK}", text) if "://" in text else text)


def printable(text: str) -> str:
    """Users' text, without secrets and without the control characters that a terminal would obey."""
    text = masked(text)
    return text if text.isprintable() else "".join(" " if c.isspace() else c if c.isprintable() else "?" for c in text)


def storable(value: Any, name: str = "") -> Any:
    """Data that can be written as UTF-8, without its secrets. A key in a mapping names its value."""
    if isinstance(value, str):
        return MASK if value and is_secret(name) else masked(value).encode(errors="replace").decode()
    if isinstance(value, dict):
        return {storable(key): storable(item, str(key)) for key, item in value.items()}
    return [storable(item) for item in value] if isinstance(value, list | tuple) else value
