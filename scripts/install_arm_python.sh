#!/usr/bin/env bash
# Installs an aarch64 Python with what the kernels import, which tests run under qemu-user.
# It needs micromamba.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
prefix=${BITTRUE_TEST_RUNTIMES:-$root/build/runtimes}/python-aarch64

micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge --platform linux-aarch64 \
    python=3.11 sysroot_linux-aarch64=2.28 libstdcxx
python3 -m venv "$prefix/installer"
"$prefix/installer/bin/pip" install --quiet --upgrade --constraint "$root/constraints.txt" \
    --target "$prefix/lib/python3.11/site-packages" --python-version 3.11 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
    --platform manylinux2014_aarch64 \
    circle-schema llvmlite numpy onnx pydantic tflite
