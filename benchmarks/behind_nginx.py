"""The real nginx with the shipped configuration, on loopback. The tests use it too."""

import grp
import os
import pwd
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "deploy/nginx"


def configure_nginx(folder: str | Path, upstream: str) -> tuple[list[str], tuple[str, int]]:
    """Returns the command that runs it, and its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    main = (SHIPPED / "nginx.conf").read_text().replace("listen 8080", f"listen {host}:{port}")
    assert f"{host}:{port}" in main
    Path(folder, "nginx.conf").write_text(main)
    Path(folder, "upstream.conf").write_text(upstream)
    command = ["nginx", "-p", str(folder), "-e", "stderr", "-c", "nginx.conf"]
    if os.geteuid() == 0:
        command += ["-g", f"user nobody {grp.getgrgid(pwd.getpwnam('nobody').pw_gid).gr_name};"]
    return command, (host, port)


@contextmanager
def nginx_before(addresses: Iterable[str]) -> Iterator[str]:
    """Only the addresses differ from what is shipped: here is no Docker to resolve names."""
    servers = "".join(rf"server {address}\1" for address in addresses)
    upstream = re.sub(r"resolver .*;", "", (SHIPPED / "upstream.conf").read_text())
    upstream, count = re.subn(r"server bittrue:8000 resolve(.*;)", servers, upstream)
    assert count == 1
    with tempfile.TemporaryDirectory() as folder:
        # Started by root, nginx's workers run as another user.
        Path(folder).chmod(0o755)
        command, (host, port) = configure_nginx(folder, upstream)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                give_up = time.monotonic() + 60
                while not _listens(host, port):
                    assert process.poll() is None and time.monotonic() < give_up, "nginx failed"
                    time.sleep(0.02)
                yield f"{host}:{port}"
            finally:
                process.terminate()


def _listens(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
