"""`antiphon keys`: adds, lists and revokes the named keys that servers read from a file."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from antiphon import InvalidInput
from antiphon.atomic_files import atomic_file
from antiphon.printable import printable
from antiphon_cli.commands.server_options import flag
from antiphon_cli.io.terminal import note
from antiphon_runtime.access.keys import (
    Key,
    describe_keys,
    hash_of,
    new_secret,
    parse_keys,
    read_keys,
)

_File = Annotated[Path, flag("keys", "The file that the servers are given.")]
_Name = Annotated[str, Argument(help="Whose key it is, as logs and metrics will say.")]

keys = Typer(no_args_is_help=True, help="Manage named keys. Servers see a change within seconds.")


@keys.command()
def add(
    name: _Name,
    file: _File,
    max_calls: Annotated[int | None, Option(min=1, help="At once. Default: no limit.")] = None,
    model: Annotated[
        list[str] | None,
        Option("--model", "--models", help="One that it may use; repeat for more. Default: all."),
    ] = None,
) -> None:
    """Print a new key. Only its hash is kept, so it cannot be shown again."""
    models = model and tuple(one.strip() for given in model for one in given.split(","))
    with _editing(file, may_be_new=True) as known:
        if any(key.name.lower() == name.lower() for key in known):
            raise InvalidInput(f"{file} has a key named {name} already; revoke it first")
        known.append(Key(name, hash_of(secret := new_secret()), max_calls, models or None))
    print(secret)


@keys.command("list")
def list_keys(file: _File) -> None:
    """Print each key's name and limits."""
    for key in read_keys(file):
        calls = "no limit" if key.max_calls is None else f"{key.max_calls} calls at once"
        models = "all models" if key.models is None else ", ".join(key.models) or "no model"
        print(printable(f"{key.name}\t{calls}\t{models}"))


@keys.command()
def revoke(name: _Name, file: _File) -> None:
    """Remove a key, which ends its calls."""
    with _editing(file) as known:
        if not (found := [key for key in known if key.name.lower() == name.lower()]):
            raise InvalidInput(f"{file} has no key named {name}")
        known.remove(found[0])
    note(f"Revoked {found[0].name}")


@contextlib.contextmanager
def _editing(file: Path, may_be_new: bool = False) -> Iterator[list[Key]]:
    """Under a lock, so that one command cannot bring back a key that another has revoked."""
    from filelock import FileLock

    if not (may_be_new or file.exists()):
        read_keys(file)  # which says why it cannot be read
    real = file.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(real.with_name(f".{real.name}.lock")):
        yield (known := read_keys(file) if file.exists() and file.stat().st_size else [])
        parse_keys(content := describe_keys(known))
        with atomic_file(file) as out:
            out.write(f"{json.dumps(content, indent=2)}\n".encode())
