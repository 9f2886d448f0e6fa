"""A hub as one tar file, and back."""

import os
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import make_url

from fedpath.errors import BundleError, StateError
from fedpath.files import drafting, writing
from fedpath.records import Stored
from fedpath.terminal import progress
from fedpath_server.hub.state import OWN_STORE_FILE, OWN_STORE_URI, SETTINGS_FILE, Hub
from fedpath_server.registry import Registry
from fedpath_server.rounds.ledger import Ledger

_MARK, _DUMP = "backup.json", "mlflow.dump"
_KEPT = (
    *(SETTINGS_FILE, "keys", "sites.json", "runs", "comparisons", "matrices", "models"),
    *("reports", "mlflow-artifacts"),
)
_ATTEMPTS = 5


def back_up(hub: Hub, file: Path) -> None:
    if file.exists():
        raise StateError(f"{file} exists. Choose another name, so that no backup is lost.")
    if not file.parent.is_dir():  # such as a drive that is not mounted
        raise StateError(f"{file.parent} is not a folder. Make it, or choose another.")
    with tempfile.TemporaryDirectory(prefix=".backup-", dir=hub.folder) as scratch:
        snapshot = _snapshot(hub, Path(scratch))
        _save_store(hub, snapshot)  # second, since MLflow may be ahead of the hub but not behind
        Stored().save(snapshot / _MARK)
        paths = sorted(snapshot.rglob("*"))
        with (
            drafting(file, private=True) as out,
            tarfile.open(fileobj=out, mode="w", dereference=True) as archive,
            progress("Backing up", len(paths)) as advance,
        ):
            for path in paths:
                archive.add(path, path.relative_to(snapshot), recursive=False)
                advance(1)


def _snapshot(hub: Hub, scratch: Path) -> Path:
    """Hard links, since the hub replaces its files and never rewrites one."""
    settings = hub.settings
    tls = (settings.certificate, settings.private_key, settings.certificate_authority)
    named = ((hub.folder / path).resolve() for path in tls if path)
    tops = [*(hub.folder / name for name in _KEPT), *(p for p in named if hub.folder in p.parents)]
    for attempt in range(_ATTEMPTS):
        snapshot = scratch / str(attempt)
        # A round that ends meanwhile drops a checkpoint that the linked record still names.
        with suppress(FileNotFoundError, BundleError):
            for top in tops:
                for path in filter(Path.is_file, [top, *top.rglob("*")]):
                    link = snapshot / path.relative_to(hub.folder)
                    if (
                        path.suffix not in (".part", ".lock")
                        and path.parent.name != "spool"
                        and not link.exists()
                    ):
                        link.parent.mkdir(parents=True, exist_ok=True)
                        link.hardlink_to(path.resolve())
            _verify(Hub.open(snapshot))
            return snapshot
    _verify(hub)
    raise StateError("The hub's files kept changing. Try again, or `server stop` first.")


def _verify(hub: Hub) -> None:
    ledger, registry = Ledger(hub), Registry(hub)
    for card in registry.cards():
        registry.model(card)
    for run in ledger.runs():
        for number in run.kept_rounds:
            ledger.checkpoint(run, number)


def _save_store(hub: Hub, snapshot: Path) -> None:
    if hub.settings.tracking_uri:
        return
    if hub.settings.mlflow_store != OWN_STORE_URI:
        _postgres(hub, "pg_dump", "--format=custom", f"--file={snapshot / _DUMP}")
    elif (hub.folder / OWN_STORE_FILE).exists():
        try:
            with (
                closing(sqlite3.connect(hub.folder / OWN_STORE_FILE)) as live,
                closing(sqlite3.connect(snapshot / OWN_STORE_FILE)) as copy,
            ):
                live.backup(copy)
        except sqlite3.Error as cause:
            raise StateError(f"MLflow's store cannot be copied: {cause}. Check the disk.") from None


def restore_hub(file: Path, folder: Path) -> None:
    """The settings come last, so a restore that fails leaves no hub."""
    if not file.is_file():
        raise StateError(f"{file} is not a file. Give the one that `server backup` wrote.")
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise StateError(
            f"{folder} is not empty. Restore to a new folder, so that nothing is lost."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".restore-", dir=folder) as scratch:
        unpacked = Path(scratch)
        try:
            with writing(folder), tarfile.open(file) as archive:
                archive.getmember(_MARK)
                archive.extractall(unpacked, filter="data")
        except (tarfile.TarError, KeyError):
            raise StateError(
                f"{file} is not a whole file from `server backup`. Use another."
            ) from None
        Stored.load(unpacked / _MARK)
        _verify(hub := Hub.open(unpacked))
        if (unpacked / _DUMP).exists():
            _postgres(
                hub, "pg_restore", "--single-transaction", "--no-owner", str(unpacked / _DUMP)
            )
        for path in sorted(unpacked.iterdir(), key=lambda path: path.name == SETTINGS_FILE):
            if path.name not in (_MARK, _DUMP):
                path.rename(folder / path.name)


def _postgres(hub: Hub, program: str, *arguments: str) -> None:
    url = make_url(hub.settings.mlflow_store)
    if url.get_backend_name() != "postgresql":
        raise StateError("mlflow_store is not PostgreSQL. Back it up with its own tools.")
    if not shutil.which(program):
        raise StateError(f"{program} is not installed. Install PostgreSQL's client programs.")
    database = url._replace(drivername="postgresql", password=None).render_as_string()
    environment = os.environ | ({"PGPASSWORD": url.password} if url.password else {})
    command = [program, "--no-password", f"--dbname={database}", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        cause, _, _ = done.stderr.partition("\n")
        raise StateError(
            f"{program} failed: {cause:.500}\n"
            "The database must be running and, for a restore, empty."
        )
