"""On PYTHONPATH, copies all that each `client` process writes to a socket, before TLS hides it."""

import os
import socket
import ssl
import sys
from pathlib import Path


def tap(kind, method):
    original = getattr(kind, method)

    def tapped(self, data, *arguments):
        sent = original(self, data, *arguments)
        with Path(os.environ["WIRETAP"], f"{os.getpid()}-{id(self)}").open("ab") as copy:
            copy.write(bytes(data)[:sent])
        return sent

    setattr(kind, method, tapped)


if "fedpath_client" in sys.orig_argv:
    tap(ssl.SSLSocket, "send")
    for name in ("send", "sendall", "sendto"):
        tap(socket.socket, name)
