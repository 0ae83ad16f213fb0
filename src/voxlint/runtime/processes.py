"""The two ways to start a worker: a locked fork on Linux, and a fresh interpreter anywhere."""

from __future__ import annotations

import gc
import os
import pickle
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import BinaryIO, NoReturn

import torch

from voxlint.runtime import kernel
from voxlint.runtime.heartbeat import Heartbeat
from voxlint.runtime.incidents import CallSite, Incident
from voxlint.runtime.inheritance import cut_off
from voxlint.runtime.inherited_pools import renew_pools_on_use
from voxlint.runtime.memory import limit_resources
from voxlint.runtime.pickling import pack_job
from voxlint.runtime.quiet import quiet
from voxlint.runtime.serve import serve

# The pipes leave the standard streams: code prints, and Windows loads no library while a thread waits on stdin.
_BOOTSTRAP = (
    "import os, pickle, sys; source, sink = open(os.dup(0), 'rb'), open(os.dup(1), 'wb'); "
    "null = os.open(os.devnull, os.O_RDWR); os.dup2(null, 0); os.dup2(null, 1); sys.path[:] = pickle.load(source); "
    "from voxlint.runtime.processes import spawned; spawned(source, sink)"
)
_forking = threading.Lock()  # the hooks that libraries set on a fork expect one at a time


class ForkRefused(Exception):
    """The system or a library has forbidden a fork just now."""


def can_fork() -> bool:
    """Whether workers are forked. ``VOXLINT_WORKER=portable`` gives Linux the worker of other systems."""
    return sys.platform == "linux" and os.environ.get("VOXLINT_WORKER") != "portable" and os.path.isdir("/proc/self")


class Forked:
    """A worker process that is a fork of this one, locked by the kernel."""

    def __init__(self, job: object, scratch: Path, heartbeat: Heartbeat, incidents: Sequence[Incident]) -> None:
        self._scratch, self._heartbeat = scratch, heartbeat
        self._listener: int | None = None
        self.refused_at: CallSite | None = None  # the last call of the user's code in which a write was refused
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        theirs.setblocking(True)
        self._socket: socket.socket | None = ours
        self._connection = Connection(os.dup(ours.fileno()))
        torch.default_generator.get_state()  # waits for a thread that is drawing, whose lock the fork would inherit
        self.pid = _fork()
        if not self.pid:
            _forked(job, scratch, incidents, theirs)
        theirs.close()
        self._waiting = select.poll()
        self._waiting.register(self._connection, select.POLLIN)

    def send(self, message: bytes) -> None:
        self._connection.send_bytes(message)

    def receive(self, seconds: float) -> bytes | None:
        """The next message, or ``None`` if none has come yet. Raises ``EOFError`` once the process is gone."""
        events = dict(self._waiting.poll(1000 * seconds))
        if self._connection.fileno() in events:
            if self._socket is None:
                return self._connection.recv_bytes()
            self._take_listener(self._socket)
        elif self._listener is not None and events.get(self._listener, 0) & select.POLLIN:
            if answer := kernel.answer(self._listener, self._scratch):
                self._heartbeat.refused |= answer[0]
                if answer[0] and (site := self._heartbeat.read()[1]).part is not None:
                    self.refused_at = site
                kernel.respond(self._listener, answer[1])
        elif os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            raise EOFError
        return None

    def _take_listener(self, ours: socket.socket) -> None:
        with ours:
            self._socket = None
            for self._listener in socket.recv_fds(ours, 1, 1)[1]:
                self._waiting.register(self._listener, select.POLLIN)

    def kill(self) -> int:
        """End it with all that it started, and give its exit status."""
        for kill in (os.kill, os.killpg):
            with suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)
        self._connection.close()
        if self._socket is not None:
            self._socket.close()
        if self._listener is not None:
            os.close(self._listener)
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # the caller ignores SIGCHLD, or reaps children itself
            return 1


def _fork() -> int:
    """Fork. The child collects no inherited object, which might flush or delete its file before the lock is on."""
    with _forking:
        collects = gc.isenabled()
        gc.disable()
        try:
            with quiet():  # Python 3.12 warns of any fork beside a thread, as in every notebook
                pid = os.fork()
            if not pid:
                gc.freeze()
            return pid
        except (OSError, RuntimeError) as error:
            raise ForkRefused from error
        finally:
            if collects:
                gc.enable()


def _forked(job: object, scratch: Path, incidents: Sequence[Incident], channel: socket.socket) -> NoReturn:
    try:
        os.setsid()  # Ctrl-C is the supervisor's to handle
        kernel.die_with_parent(signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):  # such as one that saves a checkpoint
                signal.signal(number, signal.SIG_DFL)
        sys.settrace(None)
        sys.setprofile(None)
        descriptors = cut_off([channel.fileno()])
        renew_pools_on_use()
        limit_resources()
        listener = kernel.lock(scratch, descriptors)
        socket.send_fds(channel, [b"."], [] if listener is None else [listener])
        if listener is not None:
            os.close(listener)
        connection = Connection(channel.detach())
        serve(job, scratch, incidents, connection.recv_bytes, connection.send_bytes, sees_refusals=listener is not None)
    finally:
        os._exit(1)


class Spawned:
    """A worker process that is a fresh interpreter, to which the job is pickled."""

    refused_at: CallSite | None = None  # which its supervisor never learns

    def __init__(self, job: object, scratch: Path, heartbeat: Heartbeat, incidents: Sequence[Incident]) -> None:
        packed = job if isinstance(job, bytes) else pack_job(job)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen([sys.executable, "-B", "-c", _BOOTSTRAP], start_new_session=True, **pipes)  # type: ignore[call-overload]
        self.pid: int = self._process.pid
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        for message in (list(sys.path), (packed, scratch, list(incidents))):
            self._outbox.put(message)
        # Pipes cannot be polled on every system, and the caller must never block on one.
        self._threads = [threading.Thread(target=pump, daemon=True) for pump in (self._write, self._read)]
        for thread in self._threads:
            thread.start()

    def _write(self) -> None:
        with suppress(OSError), self._process.stdin as pipe:
            for message in iter(self._outbox.get, None):
                pickle.dump(message, pipe)
                pipe.flush()

    def _read(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._process.stdout as pipe:
            while True:
                self._inbox.put(pickle.load(pipe))
        self._inbox.put(None)

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    def receive(self, seconds: float) -> bytes | None:
        try:
            message = self._inbox.get(timeout=seconds)
        except queue.Empty:
            return None
        if message is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)  # for its own exit status
            raise EOFError
        return message

    def kill(self) -> int:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._outbox.put(None)
        for thread in self._threads:
            thread.join(0.2)
        return int(self._process.wait())


def spawned(source: BinaryIO, sink: BinaryIO) -> NoReturn:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    job, scratch, incidents = pickle.load(source)

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                inbox.put(pickle.load(source))
        os._exit(1)  # the supervisor is gone

    def send(message: bytes) -> None:
        pickle.dump(message, sink)
        sink.flush()

    if sys.platform != "win32":
        limit_resources()
    if can_fork():  # on Linux, where the state of the caller has ruled out a fork
        kernel.restrict(scratch, is_worker=True)
    threading.Thread(target=listen, daemon=True).start()
    serve(job, scratch, incidents, inbox.get, send, sees_refusals=False)
