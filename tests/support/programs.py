"""System programs that some tests need."""

import shutil
import subprocess

import pytest

from support.tiers import slow


def program(name):
    slow()
    return shutil.which(name) or pytest.skip(f"needs the program {name} on PATH")


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout
