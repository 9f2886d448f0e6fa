"""Switches off the libraries' telemetry and update checks. They read these on import."""

import os
from urllib.request import getproxies

_SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
}


def stop_calls_to_the_outside() -> None:
    os.environ.update(_SWITCHES)
    # An institution's proxy must not be handed the traffic between a machine's own services.
    proxies = getproxies()
    if proxies and proxies.get("no") != "*":
        hosts = [*proxies.get("no", "").split(","), "127.0.0.1", "localhost"]
        os.environ["no_proxy"] = ",".join(dict.fromkeys(filter(None, hosts)))
