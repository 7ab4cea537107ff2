"""Starting and stopping: however a parent ends, no service is left behind."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest
import soundfile

import forking
from antiphon import Session, StartupError
from antiphon.threads import iterate_blocking
from helpers import (
    ANTIPHON,
    FRAMES,
    GREEDY,
    MOSHI,
    SPEECH,
    SPEECH_FILE,
    antiphon,
    assert_fails,
    assert_matches_case,
    wait_until,
)

ANY_PORTS = ["--codec-port", "0", "--lm-port", "0"]


@contextlib.contextmanager
def started(*command, **options):
    """A process in a group of its own, as a shell starts it, once it has its two children."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A background job inherits an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as process:
        try:
            wait_until(lambda: len(psutil.Process(process.pid).children()) == 2)
            yield process, psutil.Process(process.pid).children()
        finally:
            process.kill()


@contextlib.contextmanager
def forked(*command, **options):
    """As `started`, but sooner, for tests in which the group and the parent's id play no part."""
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with forking.Popen(command, **pipes, **options) as process:
        try:
            wait_until(lambda: len(forking.started_by(process.pid)) == 2)
            yield process, forking.started_by(process.pid)
        finally:
            process.kill()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def wait_for_addresses(process):
    ready = next(line for line in process.stdout if line.startswith(b"Ready"))
    return re.findall(r"\S+:\d+", ready.decode())


def test_serve_takes_its_flags_from_the_environment_and_listens_on_loopback():
    flags = {"MODEL": str(MOSHI), "CODEC_PORT": "0", "LM_PORT": "0", "SLOTS": "3"}
    environment = os.environ | {f"ANTIPHON_{name}": value for name, value in flags.items()}
    with forked(*ANTIPHON, "serve", env=environment) as (process, children):
        session = Session(*wait_for_addresses(process), **GREEDY)
        assert_matches_case(session.stream(SPEECH))
        assert session.info().lm.slots.total == 3
        listeners = [c for p in children for c in p.net_connections() if c.status == "LISTEN"]
        assert [c.laddr.ip.removeprefix("::ffff:") for c in listeners] == ["127.0.0.1"] * 2
        process.terminate()
        assert process.wait() == 0
        assert all(map(has_ended, children))


def test_a_redirected_log_holds_only_json_lines(tmp_path):
    command = [*ANTIPHON, "serve", "--model", "demo", *ANY_PORTS, "--web", "--web-port=0"]
    with (
        (log := tmp_path / "log").open("w") as file,
        forking.Popen(command, stdout=file, stderr=file) as process,
    ):
        try:
            wait_until(lambda: "Open" in log.read_text())
        finally:
            process.terminate()
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    (ready,) = [line for line in lines if line["message"].startswith("Ready")]
    assert ready["message"] == f"Ready: --codec {ready['codec']} --lm {ready['lm']}"


@pytest.mark.parametrize(
    "command", [["serve", "lm", "--model=demo", "--lm-port=0"], ["gateway", "--port=0"]]
)
def test_a_server_stops_where_the_loop_takes_no_signals_as_on_windows(command):
    program = (
        "import asyncio, antiphon_cli.main\n"
        "del asyncio.SelectorEventLoop.add_signal_handler\n"
        "antiphon_cli.main.main()"
    )
    with forking.Popen(
        [sys.executable, "-c", program, *command], stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"Serving" in line for line in process.stderr)
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("warm", [False, True])
def test_ctrl_c_stops_serve(warm):
    with started(*ANTIPHON, "serve", "--model", MOSHI, *ANY_PORTS) as (process, children):
        if warm:
            wait_for_addresses(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0
        wait_until(lambda: all(map(has_ended, children)))
        assert b"Traceback" not in process.stderr.read()


def test_killing_serve_takes_its_services_with_it():
    with forked(*ANTIPHON, "serve", "--model", MOSHI, *ANY_PORTS) as (process, children):
        wait_for_addresses(process)
        process.kill()
        wait_until(lambda: all(map(has_ended, children)))


def test_serve_ends_when_either_service_dies():
    with forked(*ANTIPHON, "serve", "--model", MOSHI, *ANY_PORTS) as (process, children):
        wait_for_addresses(process)
        children[0].kill()
        assert process.wait() == 1
        assert b"service was killed" in process.stderr.read()
        assert all(map(has_ended, children))


@pytest.mark.parametrize("warm", [False, True])
def test_ctrl_c_stops_talk_and_keeps_the_reply_so_far(tmp_path, warm):
    reply = tmp_path / "reply.wav"
    command = ["talk", "--raw", "pcm16", "--json", "-o", reply, "--model", MOSHI]
    with started(*ANTIPHON, *command) as (process, children):
        if warm:
            process.stdin.write(bytes(3 * 2 * 1920))
            process.stdin.flush()
            for _ in range(3):
                process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
        wait_until(lambda: all(map(has_ended, children)))
        assert b"Traceback" not in process.stderr.read()
    assert list(tmp_path.iterdir()) == [reply] * warm
    assert not warm or soundfile.info(reply).frames >= 2 * 1920


@pytest.mark.timeout(60)
def test_ctrl_c_in_the_instant_that_a_step_is_handed_over_still_ends_the_call(monkeypatch):
    hand_over, waiting, ended = asyncio.run_coroutine_threadsafe, threading.Event(), []

    async def call():
        try:
            waiting.set()
            yield await asyncio.Event().wait()
        finally:
            ended.append(True)

    def interrupted(*arguments):
        monkeypatch.undo()
        hand_over(*arguments)
        waiting.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(iterate_blocking(call()))
    assert ended


def test_a_session_that_is_never_closed_ends_with_its_program():
    program = f"""
import sys, antiphon
session = antiphon.Session(model={str(MOSHI)!r})
call = session.stream({str(SPEECH_FILE)!r})
print(next(call).index, len(list(call)), "torch" in sys.modules)
unfinished = session.stream(iter(lambda: bytes(3840), None))
next(unfinished)
"""
    with started(sys.executable, "-c", program) as (process, children):
        output, errors = process.communicate()  # ends only once no child holds the pipes
    assert (process.returncode, output.split()) == (0, [b"0", b"%d" % (len(FRAMES) - 1), b"False"])
    assert all(map(has_ended, children))
    assert not re.search(rb"Traceback|Exception", errors), errors


@pytest.mark.parametrize("service", [["lm"], []])
def test_a_busy_port_is_named(service):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        port = listener.getsockname()[1]
        result = antiphon("serve", *service, "--model", MOSHI, "--codec-port", 0, "--lm-port", port)
    assert_fails(result, f"127.0.0.1:{port}", "already in use")


def test_a_session_says_why_its_services_did_not_start(tmp_path):
    others = forking.started_by(os.getpid())
    with pytest.raises(StartupError, match="has no file"):
        next(Session(model=tmp_path).stream(SPEECH))
    assert forking.started_by(os.getpid()) == others
