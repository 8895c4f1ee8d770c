"""The first process inside the sandbox. It starts each command, and the kernel ends all of them when it ends.

This is a program of its own, which uses only the standard library. Its stdin is a socket to flue. For each command,
flue sends two descriptors over it: one for the output, and a channel. On the channel flue sends the command, and later
the number of a signal if the command must end. The answer is a line: `exit STATUS ALONE` or `error ERRNO ALONE`, where
ALONE is 1 if no other process is left in the sandbox.
"""

import ctypes
import errno
import marshal
import os
import select
import signal
import socket
from contextlib import suppress

_PR_SET_DUMPABLE = 4


def main() -> None:
    # No command can now trace this process, and the kernel drops the signals that it has no handler for.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    flue = socket.socket(fileno=0)
    flue.send(b"ready")
    commands: dict[socket.socket, int] = {}
    while True:
        poller = select.poll()
        poller.register(child_ended, select.POLLIN)
        for source in (flue, *commands):
            poller.register(source, select.POLLIN)
        ready = dict(poller.poll())
        for channel, pid in list(commands.items()):
            if channel.fileno() in ready:
                forward_signal(channel, pid, commands)
        if child_ended in ready:
            os.read(child_ended, 4096)
            reap(commands)
        if flue.fileno() in ready:
            message, descriptors, _, _ = socket.recv_fds(flue, 1, 2)
            if not message:
                return
            start(descriptors[0], socket.socket(fileno=descriptors[1]), commands)


def start(output: int, channel: socket.socket, commands: dict[socket.socket, int]) -> None:
    os.set_inheritable(output, False)
    channel.set_inheritable(False)
    channel.setblocking(True)
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, output, 1),
        (os.POSIX_SPAWN_DUP2, output, 2),
    ]
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        with channel.makefile("rb", buffering=0) as request:
            size = int(request.readline())
        command, env, cwd = marshal.loads(channel.recv(size, socket.MSG_WAITALL))
        os.chdir(cwd)
        commands[channel] = os.posix_spawn(
            command[0], command, env, file_actions=streams, setsid=True, setsigdef=ignored_by_python
        )
    except (OSError, ValueError, EOFError) as error:
        answer(channel, f"error {getattr(error, 'errno', errno.EINVAL)}")
        channel.close()
    finally:
        os.close(output)


def forward_signal(channel: socket.socket, session: int, commands: dict[socket.socket, int]) -> None:
    """Send the signal to all that the command has started. Once flue has closed the channel, forget it."""
    try:
        number = channel.recv(1)
    except ConnectionResetError:
        number = b""
    if not number:
        del commands[channel]
        channel.close()
        return
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with suppress(ProcessLookupError):
            if os.getsid(pid) == session:
                os.kill(pid, number[0])


def reap(commands: dict[socket.socket, int]) -> None:
    statuses = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    for channel, pid in commands.items():
        if pid in statuses:
            answer(channel, f"exit {statuses[pid]}")


def answer(channel: socket.socket, text: str) -> None:
    try:
        os.kill(-1, 0)
        alone = 0
    except ProcessLookupError:
        alone = 1
    with suppress(OSError):  # flue may no longer wait for the command.
        channel.sendall(f"{text} {alone}\n".encode())


if __name__ == "__main__":
    main()
