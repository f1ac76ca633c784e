"""Writes docs/images/web-page.png from the demo model. It needs Chromium on PATH."""

import importlib
import io
import shutil
import sys
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
SIZE = {"width": 1180, "height": 800}

sys.path.insert(0, str(ROOT / "tests"))
browsers, user, servers = (
    importlib.import_module(f"support.harness.{name}") for name in ("browser", "page", "server")
)


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("chromium is not on PATH")
    with (
        servers.Server() as server,
        browsers.chromium(chromium) as browser,
        browsers.watched_page(browser, f"{server.until_ready().url}/", viewport=SIZE) as page,
    ):
        user.visit(page, view="drift")
        user.press(page, "Sample")
        page.mouse.move(0, 0)
        shot = page.screenshot(full_page=True, animations="disabled")
    target = ROOT / "docs/images/web-page.png"
    target.parent.mkdir(exist_ok=True)
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    picture.quantize(256).save(target, optimize=True)
    print(f"{target.relative_to(ROOT)}: {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
