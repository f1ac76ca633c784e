"""Finds models: NAME.tflite, NAME/model.tflite, and Triton's NAME/VERSION/model.tflite."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bittrue import InvalidInput

DEMO = Path(__file__).parent.parent / "demo"
SUFFIXES = (".tflite", ".onnx", ".circle")
ONLY_VERSION = "1"


@dataclass(frozen=True)
class Source:
    """`folder` may hold config.toml and labels.txt. `problem` says why the model cannot load."""

    name: str
    version: str
    file: Path
    folder: Path | None
    problem: str | None = None


def find_models(root: Path, lone_name: str | None = None) -> list[Source]:
    """`root` is a repository, one model's folder, or a model file."""
    try:
        sources = _mark_clashes(_scan(root))
    except OSError as error:
        raise InvalidInput(f"cannot read {str(root)!r}: {error.strerror}") from None
    if lone_name is None:
        return sources
    if len(names := {source.name for source in sources}) > 1:
        raise InvalidInput(f"--model-name needs a lone model, but {str(root)!r} has {len(names)}")
    return [replace(source, name=lone_name) for source in sources]


def _scan(root: Path) -> list[Source]:
    if root.is_file():
        folder, version = root.parent, ONLY_VERSION
        if root.stem.lower() != "model":
            return [Source(_name(root.stem), version, root, folder)]
        if _is_version(folder):
            folder, version = folder.parent, str(int(folder.name))
        return [Source(_name(folder.name), version, root, folder)]
    sources: list[Source] = []
    for entry in _entries(root):
        if entry.is_dir():
            sources += _versions(entry)
        elif _is_model(entry):
            sources.append(Source(_name(entry.stem), ONLY_VERSION, entry, None))
    if all(_is_version(x.folder) if x.folder else x.name.lower() == "model" for x in sources):
        return list(_versions(root)) if sources else []
    if len(sources) == 1 and sources[0].folder is None:
        return [replace(sources[0], folder=root)]
    return sources


def _versions(folder: Path) -> Iterator[Source]:
    name = _name(folder.name)
    try:
        places = [(ONLY_VERSION, folder)]
        places += [(str(int(x.name)), x) for x in _entries(folder) if _is_version(x)]
        for version, place in places:
            files = [each for each in _entries(place) if _is_model(each)]
            # A folder's only model file may keep the name that it was downloaded under.
            named = [each for each in files if each.stem.lower() == "model"]
            yield from (Source(name, version, each, folder) for each in named or files)
    except OSError as error:
        yield Source(
            name, ONLY_VERSION, folder, folder, f"cannot read its folder: {error.strerror}"
        )


def _mark_clashes(sources: list[Source]) -> list[Source]:
    merged: dict[tuple[str, str], Source] = {}
    for source in sources:
        if (first := merged.setdefault((source.name, source.version), source)) is not source:
            files = " and ".join("/".join(each.file.parts[-2:]) for each in (first, source))
            problem = f"{_name(files)} are both version {source.version} of it; keep one"
            merged[source.name, source.version] = replace(first, problem=problem)
    return list(merged.values())


def _entries(folder: Path) -> list[Path]:
    # Hidden names cover Kubernetes' ..data and the ._ files that macOS leaves in archives.
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX")))


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _is_version(path: Path) -> bool:
    return path.name.isascii() and path.name.isdigit() and path.is_dir()


def _name(text: str) -> str:
    """A file's name may hold bytes that are not text."""
    return text.encode(errors="replace").decode()
