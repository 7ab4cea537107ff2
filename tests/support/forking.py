"""A `Popen` that starts Python as a fork of a process that has imported torch and Antiphon.

A fork is still a real process that runs the real command, with its own streams, environment and
signals, but it starts seconds sooner, hundreds of times over. The services that it starts for
itself are forks too. A fork is not its starter's child, so tests of that tie use `subprocess`.

Run as a program, this file is the fork server.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import psutil

# None of these may start a thread, or read a variable that a test sets, as the hub's client does.
_CLIENTS_MODULES = ["antiphon_cli.main", "antiphon_gateway.server", "av", "soundfile", "soxr"]
_MODELS_MODULES = [
    "antiphon_codec.families.mimi.served",
    "antiphon_codec.families.pocket.served",
    "antiphon_codec.service",
    "antiphon_lm.families.kyutai_tts.served",
    "antiphon_lm.families.moshi.served",
    "antiphon_lm.families.pocket.served",
    "antiphon_lm.service",
    "antiphon_runtime.serving.probes",
    "antiphon_runtime.serving.server",
    "pyloudnorm",
]
# These are forked from a process without torch, which is far smaller and so quicker to copy.
_CLIENT_COMMANDS = {"clone", "decode", "encode", "gateway", "keys", "say", "talk", "transcribe"}
# Variables that are read once, as Python or torch starts. A fork is too late to change them.
_READ_AT_START = ("PYTHON", "OMP_")

_environment = {}  # the fork server's
_folder = None  # of its sockets, once it has been started
_starting = threading.Lock()


def install():
    """Has `antiphon.hosting` start forks."""
    from antiphon.hosting import local, models

    _environment.update(os.environ)
    forks = SimpleNamespace(**vars(subprocess) | {"Popen": Popen, "run": run})
    local.subprocess = models.subprocess = forks


class Popen(subprocess.Popen):
    """Forks for `python -m`, `python -c` and `python FILE`, and starts all else as usual."""

    _status = None  # a fork's future exit status

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        environment = dict(os.environ if env is None else env)
        if args[0] != sys.executable or preexec_fn or pass_fds or not _can_fork(environment):
            super()._execute_child(
                args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest
            )
            return
        pipes = rest[3:9]  # the read and write ends for each standard stream, or -1
        its_ends = (pipes[0], pipes[3], pipes[5])
        job = {"arguments": args[1:], "folder": cwd or Path.cwd(), "environment": environment}
        with socket.socket(socket.AF_UNIX) as server:
            is_client = _CLIENT_COMMANDS.intersection(args[3:5]) and "--dry-run" not in args
            server.connect(str(_fork_server() / ("clients" if is_client else "models")))
            socket.send_fds(server, [b" "], [n if e < 0 else e for n, e in enumerate(its_ends)])
            server.sendall(json.dumps(job, default=os.fspath).encode() + b"\n")
            replies = server.makefile()
        self._close_pipe_fds(*pipes)
        self.pid, self._status = int(replies.readline()), Future()
        (_folder / f"{os.getpid()}-{self.pid}").touch()
        threading.Thread(target=self._await_status, args=(replies,), daemon=True).start()

    def _await_status(self, replies):
        with replies:
            self.returncode = int(replies.readline())
        self._status.set_result(self.returncode)

    def poll(self):
        return self.returncode if self._status else super().poll()

    def wait(self, timeout=None):
        try:
            return self._status.result(timeout) if self._status else super().wait(timeout)
        except TimeoutError:
            raise subprocess.TimeoutExpired(self.args, timeout) from None


def run(command, input=None, timeout=None, capture_output=True, **options):
    """As `subprocess.run`, but it always captures the output."""
    stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
    streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with Popen(command, **streams | options) as process:
        try:
            outputs = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *outputs)


def started_by(pid):
    """The live forks that a process has started, which stand for its children."""
    forks = (int(file.name.split("-")[1]) for file in _fork_server().glob(f"{pid}-*"))
    return [psutil.Process(fork) for fork in sorted(forks) if psutil.pid_exists(fork)]


def _can_fork(environment):
    names = [name for name in environment | _environment if name.startswith(_READ_AT_START)]
    return all(environment.get(name) == _environment.get(name) for name in names)


def _fork_server():
    """The folder of its sockets. It starts on first use, and ends with this process."""
    global _folder
    with _starting:
        if _folder is None:
            folder = tempfile.TemporaryDirectory()
            paths = (f"{folder.name}/{name}" for name in ("clients", "models"))
            sockets = [socket.create_server(path, family=socket.AF_UNIX).detach() for path in paths]
            server = subprocess.Popen(
                [sys.executable, "-P", __file__, *map(str, sockets)],
                env=_environment,
                stdin=subprocess.PIPE,
                pass_fds=sockets,
            )
            for descriptor in sockets:
                os.close(descriptor)
            atexit.register(folder.cleanup)
            atexit.register(server.communicate)
            _folder = Path(folder.name)
    return _folder


def _preload(modules):
    for module in modules:
        with contextlib.suppress(ImportError):  # the GPU's tests run without the optional packages
            importlib.import_module(module)


def _serve_both(clients, models):
    global _folder
    _folder = Path(clients.getsockname()).parent
    gc.disable()
    _preload(_CLIENTS_MODULES)
    with contextlib.suppress(ImportError), contextlib.redirect_stdout(None):
        # Typer imports the rest of itself on first use.
        importlib.import_module("antiphon_cli.main").app(["--version"], standalone_mode=False)
    install()
    if os.fork():
        clients.close()
        _preload(_MODELS_MODULES)
        _serve(models)
    else:
        models.close()
        _serve(clients)


def _serve(listener):
    """Takes jobs until standard input closes."""
    gc.freeze()  # so that a fork's collector copies none of these pages
    gc.enable()
    ended, on_end = socket.socketpair()
    on_end.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(on_end.fileno())
    starters = {}  # by the id of each one's fork
    while sys.stdin not in (ready := select.select([listener, ended, sys.stdin], [], [])[0]):
        if listener in ready:
            starter = listener.accept()[0]
            starters[_fork_for(starter, [listener, ended, on_end, *starters.values()])] = starter
        if ended in ready:
            ended.recv(4096)
        while starters and (child := os.waitpid(-1, os.WNOHANG))[0]:
            with contextlib.suppress(KeyError, OSError), starters.pop(child[0]) as starter:
                starter.sendall(b"%d\n" % os.waitstatus_to_exitcode(child[1]))
    os._exit(0)


def _fork_for(starter, sockets):
    """Gives the fork's id. The fork tells that to the starter, and then runs its job."""
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        streams = socket.recv_fds(starter, 1, 3)[1]
        with starter.makefile() as lines:
            job = json.loads(lines.readline())
        starter.sendall(b"%d\n" % os.getpid())
        for inherited in (starter, *sockets):
            inherited.close()
        _become(streams, **job)
    finally:
        os._exit(1)


def _become(streams, arguments, folder, environment):
    """Does what a new interpreter would, except for its slow tearing down of modules."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    if "torch" in sys.modules and any(argument.startswith("--slots") for argument in arguments):
        # Who gets in does not depend on the steps' costs then, so they need not be timed at length.
        sys.modules["antiphon_runtime.scheduling.costs"]._LONG_ENOUGH = 0
    status = 1
    try:
        _interpret(arguments)
        status = 0
    except SystemExit as request:
        status = request.code or 0
    except BaseException:
        traceback.print_exc()
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(status if isinstance(status, int) else 1)


def _interpret(arguments):
    match arguments:
        case ["-P", *rest]:
            _interpret(rest)
        case ["-m", module, *rest]:
            sys.argv = ["-m", *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", program, *rest]:
            sys.argv = ["-c", *rest]
            exec(program, {"__name__": "__main__"})
        case [file, *_]:
            sys.argv = arguments
            sys.path.insert(0, str(Path(file).absolute().parent))
            runpy.run_path(file, run_name="__main__")


if __name__ == "__main__":
    _serve_both(*(socket.socket(fileno=int(number)) for number in sys.argv[1:]))
