"""What another host may do here: hand libvirt a migrating guest, and copy the files of one."""

import os
import re
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

INSTANCES = r"/var/lib/nova(?:/\w[\w.-]*)+?"
GUEST = INSTANCES + r"/[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A new host fetches these from the old one. A guest's disks are only ever pushed.
FETCHED = rf"{INSTANCES}/_base/\w[\w.]*|{GUEST}/(?:disk\.config|kernel|ramdisk)"
# By which Nova learns whether two hosts share their storage.
MARKER = GUEST + r"/[0-9a-f]{32}\.tmp"
LIBVIRT, KEEPALIVE = 0x20008086, 0x6B656570
# Of libvirt's remote_protocol.x: open, close, supports-feature, auth-list, migrate-prepare3-params,
# migrate-finish3-params, and the two for a close callback.
PROCEDURES = {1, 2, 60, 66, 303, 306, 360, 361}
LONGEST_MESSAGE = 1 << 25


def refuse() -> NoReturn:
    print("not a part of a migration", file=sys.stderr, flush=True)
    os._exit(1)


def matches(pattern: str, path: str) -> bool:
    return bool(re.fullmatch(pattern, path))


def is_arriving(path: str) -> bool:
    """Whether it is in the folder of a guest that does not live here. Each that does has a console's log."""
    found = re.fullmatch(rf"({GUEST})(?:/\w[\w.-]*)*/?", path)
    return found is not None and not os.path.lexists(f"{found[1]}/console.log")


def messages(length_counts_itself: bool) -> Iterator[bytes]:
    """Both libvirt and SFTP put four bytes of length before each."""
    while len(head := sys.stdin.buffer.read(4)) == 4:
        length = int.from_bytes(head, "big") - 4 * length_counts_itself
        if not 0 < length <= LONGEST_MESSAGE:
            refuse()
        yield head + sys.stdin.buffer.read(length)


def relay(source: Iterator[bytes], permits: Callable[[bytes], bool], send: Callable[[bytes], object]) -> None:
    for message in source:
        if not permits(message):
            refuse()
        send(message)


def libvirt_permits(message: bytes) -> bool:
    program, _, procedure = struct.unpack_from(">III", message, 4)
    return program == KEEPALIVE or (program == LIBVIRT and procedure in PROCEDURES)


def libvirt() -> None:
    daemon = socket.socket(socket.AF_UNIX)
    daemon.connect("/run/libvirt/libvirt-sock")

    def answer() -> None:
        while data := daemon.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        os._exit(0)

    threading.Thread(target=answer, daemon=True).start()
    relay(messages(length_counts_itself=True), libvirt_permits, daemon.sendall)
    os._exit(0)


def sftp_permits(message: bytes) -> bool:
    kind = message[4]
    if kind in (1, 4, 5, 6, 8, 10):  # The greeting, and what is done with an open file.
        return True
    end = 13 + int.from_bytes(message[9:13], "big")
    name = message[13:end].decode(errors="replace")
    if kind == 200:
        return name == "limits@openssh.com"
    reads = kind in (7, 16, 17) or (kind == 3 and message[end:end + 4] == b"\0\0\0\1")  # Stat, realpath; open to read.
    return (reads and matches(FETCHED, name)) or (kind in (3, 7, 9, 14, 16, 17) and is_arriving(name))


def sftp() -> None:
    program = shutil.which("sftp-server", path="/usr/lib/openssh:/usr/libexec/openssh") or refuse()
    ours, theirs = socket.socketpair()
    with subprocess.Popen([program], stdin=theirs.fileno()), ours:
        relay(messages(length_counts_itself=False), sftp_permits, ours.sendall)


def permits(words: list[str]) -> bool:
    *command, path = words
    if command in (["mkdir", "-p"], ["rm", "-rf"]):
        return matches(GUEST, path) and is_arriving(path)
    if command in (["touch"], ["rm"]):
        return matches(MARKER, path)
    if command[:1] == ["scp"]:  # Before OpenSSH 9.
        options = set(command[1:]) - {"-r", "-d", "--"}
        return (options == {"-t"} and is_arriving(path)) or (options == {"-f"} and matches(FETCHED, path))
    return False


def main(command: str) -> None:
    if command == "sftp":
        sftp()
    elif "virt-ssh-helper" in command or "libvirt-sock" in command:
        libvirt()
    elif (words := shlex.split(command)) and permits(words):
        os.execvp(words[0], words)
    else:
        refuse()


if __name__ == "__main__":
    try:
        main(os.environ.get("SSH_ORIGINAL_COMMAND", ""))
    except (ValueError, IndexError, struct.error):
        refuse()
    except OSError as error:
        # libvirt passes on one line of this as the cause.
        sys.exit(f"nova-migration-target: {error}")
