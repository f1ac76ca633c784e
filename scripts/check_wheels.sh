#!/usr/bin/env bash
# Checks that every dependency, with all extras, has a wheel on each supported Python and platform.
# It needs uv, and installs nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

failures=0
for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc; do
    for python in 3.11 3.12 3.13 3.14; do
        if ! uv pip compile pyproject.toml --quiet --extra all --constraint constraints.txt \
            --only-binary :all: --no-python-downloads \
            --python-version "$python" --python-platform "$platform" >/dev/null; then
            echo "Python $python on $platform lacks a wheel" >&2
            failures=1
        fi
    done
done
exit "$failures"
