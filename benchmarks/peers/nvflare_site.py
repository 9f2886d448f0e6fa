"""An NVFlare site that trains nothing, and notes when each round reaches it."""

import sys
import time
from pathlib import Path

import nvflare.client as flare
import timm
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = timm.create_model("resnet18", num_classes=2)


if __name__ == "__main__":
    flare.init()
    while flare.is_running():
        model = flare.receive()
        with Path(sys.argv[1], f"{flare.get_site_name()}.times").open("a") as file:
            file.write(f"{time.time()}\n")
        flare.send(flare.FLModel(params=model.params, meta={"NUM_STEPS_CURRENT_ROUND": 1}))
