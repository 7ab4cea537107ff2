"""The file of keys, its commands, and servers that would be open."""

import json

import pytest

from antiphon import InvalidInput
from antiphon_runtime.access.keyring import Keyring
from antiphon_runtime.access.keys import Key, describe_keys, hash_of
from helpers import antiphon, assert_fails

GOOD = {"name": "red", "sha256": hash_of("secret")}


def test_keys_are_added_listed_and_revoked_and_only_their_hashes_are_kept(tmp_path):
    flags = ["--keys", file := tmp_path / "new" / "keys.json"]
    red = antiphon("keys", "add", "red", *flags, "--max-calls", 2, "--model", "a", "--model", "b")
    blue = antiphon("keys", "add", "blue", *flags).stdout.strip()
    assert (red.stdout.count("\n"), red.stderr, blue in file.read_text()) == (1, "", False)
    assert Keyring(None, file).identify(red.stdout.strip()).models == ("a", "b")
    assert_fails(antiphon("keys", "add", "RED", *flags), "already")
    assert_fails(antiphon("keys", "add", "a b", *flags), "name must be")
    assert antiphon("keys", "revoke", "blue", *flags).returncode == 0
    assert_fails(antiphon("keys", "revoke", "blue", *flags), "no key named")
    assert antiphon("keys", "list", *flags).stdout == "red\t2 calls at once\ta, b\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_version_1_opens_however_an_editor_saved_it(tmp_path, encoding):
    entry = f'{{"name": "red", "sha256": "{hash_of("secret").upper()}", "max_calls": 3}}'
    text = f'\r\n{{"format": "antiphon.keys", "version": 1,\r\n"keys": [{entry}]}}\r\n'
    (file := tmp_path / "keys").write_text(text, encoding)
    keyring = Keyring("old, new", file)
    assert keyring.identify("secret") == Key("red", hash_of("secret"), 3)
    assert [keyring.identify(one) for one in ("", None, hash_of("secret"))] == [None] * 3
    assert keyring.identify("new").name == "token"


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ("", "not valid JSON"),
        (None, "cannot read"),
        ({"format": "other"}, "not a file of keys"),
        ({"version": 2}, "only version 1"),
        ({"keys": [GOOD | {"max_call": 1}]}, "may have only"),
        ({"keys": [GOOD | {"max_calls": "1"}]}, "whole number"),
        ({"keys": [GOOD | {"models": "demo"}]}, "list of names"),
        ({"keys": [GOOD | {"sha256": "secret"}]}, "hexadecimal"),
        ({"keys": [GOOD, GOOD | {"name": "blue"}]}, "same hash"),
    ],
    ids=range(9),
)
def test_a_broken_file_stops_a_start_but_a_running_server_keeps_its_keys(
    tmp_path, caplog, changes, phrase
):
    good = describe_keys([Key(**GOOD)])
    (file := tmp_path / "keys").write_text(json.dumps(good))
    keyring = Keyring(None, file)
    file.unlink()
    if changes is not None:
        file.write_text(changes and json.dumps(good | changes))
    assert not (keyring.reload() or keyring.reload())
    (line,) = caplog.messages
    assert phrase in line and "secret" not in line
    assert keyring.identify("secret").name == "red"
    with pytest.raises(InvalidInput, match=phrase):
        Keyring(None, file)
    file.write_text(json.dumps(describe_keys([])))
    assert keyring.reload() and not keyring.identify("secret") and not keyring.identify(None)


@pytest.mark.parametrize("command", ["serve --model demo", "serve lm --model demo", "gateway"])
def test_a_server_will_not_be_open_to_the_network_by_accident(command):
    assert_fails(antiphon(*command.split(), "--host", "0.0.0.0"), "open to anyone", "--no-auth")
