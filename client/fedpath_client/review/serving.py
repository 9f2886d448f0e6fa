"""Serving the page on loopback, to whoever has its address."""

import secrets
import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from fedpath.errors import StateError
from fedpath.terminal import log
from fedpath_client.review.desk import Desk
from fedpath_client.review.routes import review_app

LOOPBACK = "127.0.0.1"
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data: blob:; "
    "style-src 'self' 'unsafe-inline'; worker-src blob:; frame-ancestors 'none'",
    "cache-control": "no-store",  # or patients' images would stay in the browser's cache
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def serve(desk: Desk, reviewer: str, port: int, browser: bool) -> None:
    token = secrets.token_urlsafe(24)
    app = review_app(desk, token, reviewer)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as cause:
        raise StateError(f"Port {port} cannot be used: {cause.strerror}. Choose another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/"
    if not desk.site:
        log.warning("These marks reach no training. For that, add --dir with the site's folder.")
    log.info("Marks are saved in %s. Ctrl-C ends the review.", desk.marks.path)
    print(address, flush=True)
    config = uvicorn.Config(app, log_level="error", headers=list(_HEADERS.items()), lifespan="off")
    with TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        if browser:  # through a private file, since every user can read a command's arguments
            page = Path(folder, "review.html")
            page.write_text(f'<meta http-equiv="refresh" content="0; url={address}">')
            threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        uvicorn.Server(config).run([listener])
