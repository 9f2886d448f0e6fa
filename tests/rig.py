"""A federation of real processes on loopback, as its users would start it."""

import os
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import psutil
from mlflow import MlflowClient

from fedpath.bundle import read_bundle
from fedpath_server.hub.federation import online_keys
from fedpath_server.hub.state import Hub, free_ports
from helpers import command, run, run_json, wait_for, write_patch_site


class Terminals:
    """Long-running commands, each as if in a terminal of its own."""

    def __init__(self, folder):
        self.folder, self.open = folder, {}

    def start(self, name, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self.open[name] = subprocess.Popen(
                command(*arguments),
                cwd=self.folder,
                stdout=log,
                stderr=log,
                env={**os.environ, "OMP_NUM_THREADS": "1"},
            )

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def stop(self, name, how=signal.SIGINT):
        """Checks that nothing is left behind."""
        process = self.open.pop(name)
        if process.poll() is None:
            descendants = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(how)
            process.wait(60)
            assert psutil.wait_procs(descendants, timeout=30)[1] == []
        assert "Traceback" not in self.output(name), self.output(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.open.values():
            process.terminate()
        for process in self.open.values():
            process.wait(60)


class Proxy(ThreadingTCPServer):
    """A hospital's HTTPS proxy, which leads only to the hub's port and can be cut."""

    daemon_threads = True

    def __init__(self, hub_port):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.hub_port, self.cut_until, self.is_silent = hub_port, 0, False
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self, seconds, silently):
        """Connections are closed or, if `silently`, left hanging until the cut ends."""
        self.cut_until, self.is_silent = time.monotonic() + seconds, silently


class _Tunnel(BaseRequestHandler):
    def handle(self):
        proxy, site = self.server, self.request
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.hub_port)) as hub:
            if site.recv(4096).startswith(b"CONNECT ") and time.monotonic() > proxy.cut_until:
                site.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                self._relay({site: hub, hub: site})
            time.sleep(max(0, proxy.cut_until - time.monotonic()) * proxy.is_silent)

    def _relay(self, other_end):
        for end in other_end:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while time.monotonic() > self.server.cut_until:
            for end in select.select(list(other_end), [], [], 0.1)[0]:
                if not (data := end.recv(1 << 20)):
                    return
                other_end[end].sendall(data)


class Federation:
    """`sites` has each one's role and splits. They reach the hub through the proxy."""

    def __init__(self, terminals, sites, settings=""):
        self.terminals, self.folder, self.sites = terminals, terminals.folder, sites
        port, mlflow_port = free_ports(2)
        address = "--address", f"localhost:{port}", "--mlflow-port", mlflow_port
        run("server", "init", "hub", *address, cwd=self.folder)
        self.hub, self.proxy = Hub.open(self.folder / "hub"), Proxy(port)
        self.mlflow = MlflowClient(self.hub.settings.mlflow_uri, self.hub.settings.mlflow_uri)
        self.start_hub()
        for seed, (name, (role, splits)) in enumerate(sites.items()):
            write_patch_site(self.folder / "data" / name, splits, seed)
            run("server", "invite", name, "--role", role, cwd=self.hub.folder)
            self.enrol(name, name)
            with (self.folder / name / "site.toml").open("a") as file:
                file.write(settings)
            self.start_site(name)

    def start_hub(self):
        self.terminals.start("hub", "server", "start", "--dir", "hub")
        wait_for(lambda: online_keys(self.hub) is not None)

    def enrol(self, folder, name, status=0):
        options = "--invite", f"hub/{name}.invite", "--manifest", f"data/{name}/manifest.csv"
        options += "--proxy", self.proxy.url
        return run("client", "init", folder, *options, cwd=self.folder, status=status)

    def start_site(self, name):
        self.terminals.start(name, "client", "start", "--dir", name)

    def server(self, *arguments, status=0):
        return run_json("server", *arguments, "--dir", "hub", cwd=self.folder, status=status)

    def plan(self, name, old, new):
        (self.folder / name).write_text((self.folder / "plan.toml").read_text().replace(old, new))
        return name

    def champion(self):
        return int(self.mlflow.get_model_version_by_alias("spots", "champion").version)

    def weights(self, version):
        return read_bundle(self.hub.folder / f"models/spots/{version}")[1].weights
