#!/usr/bin/env bash
# Installs the real MNN and MindSpore Lite, which tests compare with. It needs micromamba.
set -euo pipefail
folder=${BITTRUE_TEST_RUNTIMES:-$(cd "$(dirname "$0")/.." && pwd)/build/runtimes}

install() {
    "$folder/$1/bin/python" -I -m pip install --quiet "${@:2}"
}

python3 -m venv "$folder/mnn-3.6.1"
install mnn-3.6.1 MNN==3.6.1 numpy==2.4.6
# Only the older release has EltwiseInt8.
python3 -m venv "$folder/mnn-3.0.0"
install mnn-3.0.0 MNN==3.0.0 numpy==1.26.4
micromamba create --yes --quiet --prefix "$folder/mindspore-2.0.0" --channel conda-forge python=3.7 pip
install mindspore-2.0.0 mindspore-lite==2.0.0 numpy==1.21.6
