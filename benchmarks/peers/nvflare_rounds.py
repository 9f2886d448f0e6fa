"""OUT ROUNDS: FedAvg of a ResNet-18 that two sites send back as it came, over NVFlare's TLS."""

import os
import sys
from pathlib import Path

from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.client.config import ExchangeFormat
from nvflare.recipe import PocEnv

os.chdir(Path(__file__).parent)
recipe = FedAvgRecipe(
    name="idle",
    model={"class_path": "peers.nvflare_site.Model"},
    min_clients=2,
    num_rounds=int(sys.argv[2]),
    train_script="nvflare_site.py",
    train_args=sys.argv[1],
    server_expected_format=ExchangeFormat.PYTORCH,
)
environment = PocEnv(num_clients=2)
try:
    recipe.execute(environment).get_result()
finally:
    environment.stop(clean_up=False)
