"""On PYTHONPATH, records what Python processes do on the network.

With WIRETAP, a folder, it copies all that each `client` writes to a socket, before TLS hides it.
With ADDRESSES, a file, it lists every host that any process looks up, binds or connects to.
"""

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


def note_address(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        host = arguments[1] if arguments[0].family == socket.AF_UNIX else arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    with Path(os.environ["ADDRESSES"]).open("a") as file:
        file.write(f"{host}\n")


if "ADDRESSES" in os.environ:
    sys.addaudithook(note_address)
if "WIRETAP" in os.environ and "fedpath_client" in sys.orig_argv:
    tap(ssl.SSLSocket, "send")
    for name in ("send", "sendall", "sendto"):
        tap(socket.socket, name)
