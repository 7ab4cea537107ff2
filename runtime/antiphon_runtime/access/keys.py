"""The file of named keys. It holds only their hashes."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from antiphon.errors import InvalidInput

TOKEN_NAME, NO_KEY_NAME = "token", "anonymous"  # of callers who show `--token`, and who need none

_FORMAT, _VERSION = "antiphon.keys", 1
_NAME = re.compile(r"[A-Za-z0-9][\w.@-]{0,63}", re.ASCII)


@dataclass(frozen=True)
class Key:
    name: str
    sha256: str = field(default="", repr=False)  # a key is 256 random bits, so no slower hash helps
    max_calls: int | None = None  # at once
    models: tuple[str, ...] | None = None  # that it may use; None is all


def new_secret() -> str:
    return f"ant_{secrets.token_hex(32)}"


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def read_keys(path: Path) -> list[Key]:
    """Raises `InvalidInput` with the cause, which never quotes the file."""
    try:
        return parse_keys(json.loads(path.read_bytes()))
    except OSError as error:
        raise InvalidInput(f"cannot read the keys in {path}: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(f"cannot use the keys in {path}: {error}") from None
    except (ValueError, RecursionError) as error:
        place = f" (line {error.lineno})" if isinstance(error, json.JSONDecodeError) else ""
        raise InvalidInput(f"cannot use the keys in {path}: it is not valid JSON{place}") from None


def parse_keys(file: Any) -> list[Key]:
    if not isinstance(file, dict) or file.get("format") != _FORMAT:
        raise InvalidInput("it is not a file of keys; make one with `antiphon keys add`")
    if file.get("version") != _VERSION:
        raise InvalidInput(f"this release reads only version {_VERSION} of the format")
    if not isinstance(entries := file.get("keys"), list):
        raise InvalidInput("its `keys` must be a list")
    keys = [_parse_key(entry, place) for place, entry in enumerate(entries, 1)]
    for what, values in [
        ("name", [k.name.lower() for k in keys]),
        ("hash", [k.sha256 for k in keys]),
    ]:
        if len(set(values)) < len(keys):
            raise InvalidInput(f"two keys have the same {what}")
    return keys


def describe_keys(keys: Iterable[Key]) -> dict[str, Any]:
    """The file's content."""
    entries = [{name: value for name, value in vars(k).items() if value is not None} for k in keys]
    return {"format": _FORMAT, "version": _VERSION, "keys": entries}


def _parse_key(entry: Any, place: int) -> Key:
    # A misspelt limit would otherwise be no limit.
    if not isinstance(entry, dict) or entry.keys() - Key.__annotations__.keys():
        raise InvalidInput(f"key {place} may have only {', '.join(Key.__annotations__)}")
    name, sha256, limit, models = map(entry.get, Key.__annotations__)
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidInput("a key's name must be up to 64 letters, digits and . @ _ -")
    if name.lower() in (TOKEN_NAME, NO_KEY_NAME):
        raise InvalidInput(f"the name {name} is kept for callers who have no named key")
    if not (isinstance(sha256, str) and re.fullmatch(r"[0-9a-fA-F]{64}", sha256.strip())):
        raise InvalidInput(f"the `sha256` of {name} must be 64 hexadecimal digits")
    if limit is not None and not (type(limit) is int and limit >= 0):
        raise InvalidInput(f"the `max_calls` of {name} must be a whole number")
    is_list = isinstance(models, list | tuple) and all(isinstance(m, str) and m for m in models)
    if models is not None and not is_list:
        raise InvalidInput(f"the `models` of {name} must be a list of names")
    return Key(name, sha256.strip().lower(), limit, None if models is None else tuple(models))
