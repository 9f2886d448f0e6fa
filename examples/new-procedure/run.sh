#!/usr/bin/env bash
# Retrains a sentinel-node model for axillary nodes, on drawn slides. Run it in an empty folder.
set -euo pipefail
example=$(dirname "$0")
export FEDPATH_HUB=hub OMP_NUM_THREADS=1
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT

python "$example/draw.py"
server simulate "$example/base.toml" --train hospitals/east --holdout hospitals/west --out base

server init hub --address "localhost:${PORT:-8443}" --mlflow-port "${MLFLOW_PORT:-5000}"
server start >hub.log 2>&1 &
until server status | grep ': running' >/dev/null; do
    kill -0 $! 2>/dev/null || { cat hub.log; exit 1; }
    sleep 2
done
for site in east:train north:train west:holdout central:holdout; do
    name=${site%:*}
    server invite "$name" --role "${site#*:}"
    client init "$name" --invite "$name.invite" --manifest "hospitals/$name/manifest.csv"
    client start --dir "$name" >"$name.log" 2>&1 &
done

server import base/model/weights.safetensors --plan "$example/base.toml" --trained-at east
server run "$example/retrain.toml"
server promote
server gate --json >verdict.json
