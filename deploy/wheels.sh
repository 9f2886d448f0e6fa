#!/bin/sh
# Fills a folder with all that an installation without internet needs.
# Run it with the Python version, and on the kind of machine, that will install them.
set -eu

usage="usage: deploy/wheels.sh FOLDER [EXTRAS, such as server,postgres]"
folder=${1:?$usage}
project=$(cd "$(dirname "$0")/.." && pwd)

"${PYTHON:-python3}" -m pip wheel --wheel-dir "$folder" "$project${2:+[$2]}"
cd "$folder"
sha256sum -- *.whl >SHA256SUMS
