"""Confines a Python process to one port of 127.0.0.1. By default, cloud SDKs call metadata and login hosts."""

import os
import socket
import sys

EXIT_CODE = 86
_HOST = "127.0.0.1"
_OTHER_LOOKUPS = ("socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo")
_NEW_PROGRAMS = ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system")


def is_allowed(address, port):
    """No name is, not even localhost, since looking one up may send a query."""
    return tuple(address[:2]) == (_HOST, port)


def confine(port):
    """For the rest of the process's life."""

    def check(address):
        if not is_allowed(address, port):
            print(f"The guard refused {address}.", file=sys.stderr, flush=True)
            os._exit(EXIT_CODE)  # an SDK would catch an exception, and try its next credential

    def audit(event, args):
        if event == "socket.getaddrinfo" or event in _OTHER_LOOKUPS:
            check(args)
        elif event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
            check(args[1] or ())
        elif event in _NEW_PROGRAMS:
            raise PermissionError("Another program would not be guarded.")

    sys.addaudithook(audit)
    # These look a name up before they raise their audit event.
    for name in ("connect", "connect_ex", "sendto", "sendmsg"):
        setattr(socket.socket, name, _checking(getattr(socket.socket, name), check))


def _checking(method, check):
    def checked(self, *args):
        check(args[-1])
        return method(self, *args)

    return checked
