"""Finds models: NAME.tflite, NAME/model.tflite, and Triton's NAME/VERSION/model.tflite."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bittrue import InvalidInput, InvalidModel
from bittrue.formats import SUFFIXES

DEMO = Path(__file__).parent.parent / "demo"
ONLY_VERSION = "1"


@dataclass(frozen=True)
class Source:
    """Side files are looked for in `folders`, in order. `problem` says why it cannot load."""

    name: str
    version: str
    file: Path
    folders: tuple[Path, ...]
    problem: str | None = None

    def side_file(self, name: str) -> Path | None:
        """In any case: the file may have been named on a system that ignores it."""
        try:
            found = (
                x for folder in self.folders for x in _entries(folder) if x.name.lower() == name
            )
            return next(found, None)
        except OSError as error:
            raise InvalidModel(f"cannot look for {name}: {error.strerror}") from None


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
        folder, version, folders = root.parent, ONLY_VERSION, [root.parent]
        if _is_version(folder):
            folder, version = folder.parent, str(int(folder.name))
            folders.append(folder)
        name = folder.name if root.stem.lower() == "model" else root.stem
        return [Source(_name(name), version, root, tuple(folders))]
    loose = [entry for entry in _entries(root) if _is_model(entry)]
    inner = [source for entry in _entries(root) if entry.is_dir() for source in _versions(entry)]
    if all(x.stem.lower() == "model" for x in loose) and all(
        _is_version(x.folders[-1]) for x in inner
    ):
        # The root is one model's own folder, or that of one of its versions.
        return _scan(loose[0]) if len(loose) == 1 and not inner else list(_versions(root))
    sources = [Source(_name(file.stem), ONLY_VERSION, file, (root,)) for file in loose] + inner
    return sorted(sources, key=lambda source: source.name)


def _versions(folder: Path) -> Iterator[Source]:
    name = _name(folder.name)
    try:
        places = [(ONLY_VERSION, folder)]
        places += [(str(int(x.name)), x) for x in _entries(folder) if _is_version(x)]
        for version, place in places:
            files = [each for each in _entries(place) if _is_model(each)]
            # A folder's only model file may keep the name that it was downloaded under.
            named = [each for each in files if each.stem.lower() == "model"]
            yield from (Source(name, version, each, (place, folder)) for each in named or files)
    except OSError as error:
        problem = f"cannot read its folder: {error.strerror}"
        yield Source(name, ONLY_VERSION, folder, (folder,), problem)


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
