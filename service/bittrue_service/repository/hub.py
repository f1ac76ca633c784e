"""Hugging Face repositories: which file to serve, and downloading it for hf:// sources."""

import logging
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from bittrue import InvalidInput
from bittrue.formats import SUFFIXES
from bittrue_service.extras import require
from bittrue_service.repository.sidecars import SIDE_FILES

_SOURCE = re.compile(
    r"hf:/(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<file>.+))?"
)
# Best first. Exporters put the quantization in the file's name.
_PREFERRED = (r"quantized$", r"int8|q8|w8a8|quant", r"(int4|q4|bnb4)$", r"^model$")
_log = logging.getLogger("bittrue")


def is_hub_source(models: Path) -> bool:
    # A path has lost the second slash of hf://.
    return models.parts[:1] == ("hf:",)


def best_first(files: Iterable[str]) -> list[str]:
    """The order does not depend on the CPU, so that every replica serves the same file."""

    def rank(file: str) -> tuple[int, str]:
        stem = PurePosixPath(file).stem.lower()
        ranks = (n for n, pattern in enumerate(_PREFERRED) if re.search(pattern, stem))
        return next(ranks, len(_PREFERRED)), file

    return sorted(files, key=rank)


def log_choice(chosen: str, others: Iterable[str]) -> None:
    if others := list(others):
        _log.info("serving %s, and not %s", chosen, ", ".join(others))


def repository_of(folder: Path) -> str | None:
    """OWNER/REPO, if the folder is a snapshot in huggingface_hub's cache."""
    kind, _, name = folder.parent.parent.name.partition("--")
    is_snapshot = kind == "models" and folder.parent.name == "snapshots"
    return name.replace("--", "/") if is_snapshot else None


def download(source: Path) -> Path:
    """Fetches the model and its side files into huggingface_hub's cache. Returns the model."""
    shown = source.as_posix().replace("hf:/", "hf://", 1)
    if not (match := _SOURCE.fullmatch(source.as_posix())):
        raise InvalidInput(f"{shown!r:.200} must be like hf://OWNER/REPO[@REVISION][/FILE]")
    hub = require("huggingface_hub", "hub", "hf://")
    repository, revision = match["repository"], match["revision"] and unquote(match["revision"])
    try:
        folder, files = _listing(hub, repository, revision)
        chosen = _choose(files, match["file"], shown)
        weights = [x for x in files if x.startswith(chosen) and x != chosen]
        if folder is None:
            places = PurePosixPath(chosen).parents
            beside = {str(place / name) for place in places for name in SIDE_FILES}
            wanted = [chosen, *weights, *(x for x in files if x in beside)]
            _log.info("downloading %s of %s", chosen, repository)
            hub.utils.disable_progress_bars()
            folder = Path(
                hub.snapshot_download(repository, revision=revision, allow_patterns=wanted)
            )
        return (_without_links(hub, folder) if weights else folder) / chosen
    except InvalidInput:
        raise
    except Exception as error:
        # The library raises its own errors, its HTTP client's, and those of the file system.
        raise InvalidInput(f"cannot download {shown}: {error!s:.500}") from None


def _listing(hub: Any, repository: str, revision: str | None) -> tuple[Path | None, list[str]]:
    """The hub's files, or else the cached snapshot and its files, so a restart needs no hub."""
    try:
        siblings = hub.model_info(repository, revision=revision, timeout=30).siblings
        return None, [each.rfilename for each in siblings]
    except Exception as error:
        try:
            # With no file asked for, a snapshot of only some files will do.
            found = hub.snapshot_download(
                repository, revision=revision, local_files_only=True, allow_patterns=[]
            )
        except Exception:
            raise error from None
        _log.warning("using the cached %s, as the hub gave no listing: %.300s", repository, error)
    files = (x.relative_to(found).as_posix() for x in Path(found).rglob("*") if x.is_file())
    return Path(found), list(files)


def _choose(files: list[str], named: str | None, shown: str) -> str:
    models = [x for x in files if PurePosixPath(x).suffix.lower() in SUFFIXES]
    fitting = best_first(x for x in models if named in (None, x) or x.startswith(f"{named}/"))
    if not fitting:
        held = f"the repository has {', '.join(models):.2000}" if models else "it has none"
        raise InvalidInput(f"{shown} names no {' or '.join(SUFFIXES)} file; {held}")
    log_choice(fitting[0], fitting[1:])
    return fitting[0]


def _without_links(hub: Any, snapshot: Path) -> Path:
    """A snapshot's files are links, and the ONNX reader follows none out of a model's folder."""
    copy = Path(hub.cached_assets_path("bittrue"), *snapshot.parts[-3:])
    for file in (x for x in snapshot.rglob("*") if x.is_file()):
        target = copy / file.relative_to(snapshot)
        if not target.is_file() or target.stat().st_size != file.stat().st_size:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    return copy
