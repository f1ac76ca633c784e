"""Finds models: NAME.tflite, NAME/model.tflite, Triton's NAME/VERSION/model.tflite, and
Hugging Face folders."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from bittrue import InvalidInput, InvalidModel
from bittrue.formats import SUFFIXES
from bittrue_service.repository.hub import best_first, repository_of
from bittrue_service.repository.listing import entries, find, listed_once
from bittrue_service.repository.sidecars import HUB_CONFIG, SIDE_FILES, TOKENIZER
from bittrue_service.repository.triton import PBTXT, TritonConfig, read_triton_config

DEMO = Path(__file__).parent.parent / "demo"
ONLY_VERSION = "1"

_EXPORTS = "onnx"
# The folders of sentence-transformers' modules, such as 1_Pooling.
_MODULE = re.compile(r"\d+_[A-Z]\w+")


@dataclass(frozen=True)
class Source:
    """Side files are looked for in `folders`, in order. `problem` says why it cannot load."""

    name: str
    version: str
    file: Path
    folders: tuple[Path, ...]
    problem: str | None = None
    triton: TritonConfig = field(default_factory=TritonConfig)
    # Other names that it answers to, where no model has them.
    aliases: tuple[str, ...] = ()
    # Model files beside it that are not served.
    passed_over: tuple[str, ...] = ()
    # A Hugging Face folder can give several models. Embeddings default to its best file,
    # and the spare ones are left out where only one model is wanted.
    is_best: bool = False
    is_spare: bool = False

    @property
    def has_file(self) -> bool:
        return self.file not in self.folders

    def side_file(self, name: str) -> Path | None:
        """In any case: the file may have been named on a system that ignores it."""
        try:
            return next(filter(None, (find(folder, name) for folder in self.folders)), None)
        except OSError as error:
            raise InvalidModel(f"cannot look for {name}: {error.strerror}") from None

    def files(self) -> set[Path]:
        """The model file and its side files."""
        names = (*SIDE_FILES, *self.triton.label_files.values())
        return {self.file, *filter(None, map(self.side_file, names))}


def find_models(root: Path, lone_name: str | None = None) -> list[Source]:
    """`root` is a repository, one model's folder, or a model file."""
    try:
        with listed_once():
            sources = _mark_clashes(_scan(root, is_lone=lone_name is not None))
    except OSError as error:
        raise _unreadable(root, error) from None
    if lone_name is None:
        return sources
    sources = [x for x in sources if not x.is_spare]
    names = {x.name for x in sources if x.has_file} or {x.name for x in sources}
    if len(names) > 1:
        raise InvalidInput(f"--model-name needs a lone model, but {str(root)!r} has {len(names)}")
    return [replace(source, name=lone_name) for source in sources if source.name in names]


def check_readable(root: Path) -> None:
    """Takes the same time however much the folder holds."""
    try:
        if not root.is_file():
            os.scandir(root).close()
    except OSError as error:
        raise _unreadable(root, error) from None


def _unreadable(root: Path, error: OSError) -> InvalidInput:
    return InvalidInput(f"cannot read {str(root)!r}: {error.strerror}")


def _scan(root: Path, is_lone: bool) -> list[Source]:
    if root.is_file():
        return [_lone_file(root)]
    loose = [entry for entry in entries(root) if _is_model(entry)]
    inner = [source for entry in entries(root) if entry.is_dir() for source in _versions(entry)]
    is_named_plainly = all(x.stem.lower() == "model" for x in loose)
    has_only_versions = all(_is_version(x.folders[-1]) for x in inner if x.has_file)
    has_config = find(root, PBTXT) is not None
    if exports := _hub_files(root):
        inner = [x for x in inner if x.has_file or not _MODULE.fullmatch(x.name)]
        folders = {x.name for x in inner if x.has_file}
        is_flat = not (folders or has_config) and bool(loose[1:])
        is_export = all(x.stem.lower().startswith("model") for x in loose)
        if is_export and (is_flat or folders == {_EXPORTS}):
            return _hub_root(root, exports, loose, [x for x in inner if x.has_file])
    if has_only_versions and (has_config or (is_lone and exports)) and loose[1:]:
        # Of several files, the configuration or the quantization picks one.
        if is_lone or is_named_plainly:
            return _versions(root)
    elif has_only_versions and is_named_plainly:
        # The root is one model's own folder, or that of one of its versions.
        if len(loose) == 1 and not any(x.has_file for x in inner):
            return [_lone_file(loose[0])]
        if loose or has_config or any(x.has_file for x in inner):
            return _versions(root)
    sources = [Source(_name(file.stem), ONLY_VERSION, file, (root,)) for file in loose]
    # An empty folder does not clash with a file of its name.
    stems = {file.stem for file in loose}
    sources += [x for x in inner if x.has_file or x.name not in stems]
    return sorted(sources, key=lambda source: source.name)


def _hub_root(
    root: Path, exports: list[str], loose: list[Path], inner: list[Source]
) -> list[Source]:
    """Its own name serves its best file. The names that it gives as a repository keep theirs."""
    best = replace(_exported(_versions(root)[0], root, best_first(exports)), is_best=True)
    others = [Source(_name(file.stem), ONLY_VERSION, file, (root,)) for file in loose]
    if len(inner) > 1 or any(x.file == best.file for x in inner):
        best = replace(best, aliases=(*best.aliases, _EXPORTS))
    else:
        others += [replace(x, folders=(*x.folders, root)) for x in inner]
    if any(x.name == best.name for x in others):
        return others
    is_one = len(loose) + len(inner) == len(others) == 1
    return [replace(best, is_spare=is_one), *(replace(x, is_spare=not is_one) for x in others)]


def _exported(model: Source, folder: Path, files: list[str]) -> Source:
    """The first of a Hugging Face folder's files."""
    name, *aliases = _hub_names(folder)
    file = folder / files[0]
    model = replace(model, name=name, aliases=(*aliases, file.stem), passed_over=tuple(files[1:]))
    return replace(model, file=file, folders=(file.parent, folder))


def _lone_file(file: Path) -> Source:
    folder, version, folders = file.parent, ONLY_VERSION, [file.parent]
    if _is_version(folder):
        folder, version = folder.parent, str(int(folder.name))
        folders.append(folder)
    name = _name(folder.name if file.stem.lower() == "model" else file.stem)
    source = Source(name, version, file, tuple(folders), aliases=(file.stem,))
    snapshot = next(filter(repository_of, file.parents), None)
    if top := snapshot or (folder.name == _EXPORTS and _hub_files(folder.parent) and folder.parent):
        folders = list(file.parents[: file.parents.index(top) + 1])
        own, *aliases = _hub_names(top)
        source = Source(own, version, file, tuple(folders), aliases=(*aliases, name, file.stem))
    try:
        return replace(source, triton=read_triton_config(source.side_file(PBTXT), source.name))
    except InvalidModel as error:
        return replace(source, problem=str(error))


def _versions(folder: Path) -> list[Source]:
    """A folder with no model that can be read gives one source, with the reason."""
    nothing = Source(_name(folder.name), ONLY_VERSION, folder, (folder,))
    try:
        triton = read_triton_config(find(folder, PBTXT), nothing.name)
        if triton.unsupported:
            raise InvalidModel(triton.unsupported)
        found = list(_in_versions(replace(nothing, triton=triton)))
        if not found:
            raise InvalidModel(_why_empty(folder, triton))
    except InvalidModel as error:
        return [replace(nothing, problem=str(error))]
    except OSError as error:
        if Path(error.filename or folder) != folder:
            return [replace(nothing, problem=f"cannot read its folder: {error.strerror}")]
        _warn_once(f"the folder {nothing.name!r} is skipped: {error.strerror}")
        return []
    served = triton.versions_among(int(each.version) for each in found)
    missing = set(served) - {int(each.version) for each in found}
    problem = f"the version_policy of its {PBTXT} names this version, which has no model file"
    sources = [each for each in found if int(each.version) in served]
    sources += [replace(nothing, version=str(x), problem=problem) for x in sorted(missing)]
    return sources or [replace(nothing, problem=f"its {PBTXT}'s version_policy names no version")]


def _in_versions(model: Source) -> Iterator[Source]:
    folder, wanted = model.file, model.triton.model_file
    places = [(str(int(x.name)), x) for x in entries(folder) if _is_version(x)]
    if not places and not wanted and (exports := _hub_files(folder)):
        # NAME/model.onnx is the model NAME, whatever lies beside it.
        own = [each.name for each in _model_files(folder, "")]
        yield _exported(model, folder, sorted(best_first(exports), key=lambda x: [x] != own))
        return
    for version, place in [(ONLY_VERSION, folder), *places]:
        for file in _model_files(place, wanted):
            yield replace(model, version=version, file=file, folders=(place, folder))


def _model_files(place: Path, wanted: str) -> list[Path]:
    listed = entries(place)
    if wanted:
        files = [each for each in listed if each.name == wanted]
    else:
        files = [x for x in listed if _is_model(x) or x.name == "model.onnx"]
        # A folder's only model file may keep the name that it was downloaded under.
        files = [each for each in files if each.stem.lower() == "model"] or files
    # Triton keeps an ONNX model with external data as a folder, with model.onnx inside.
    return [each / "model.onnx" if each.is_dir() else each for each in files]


def _why_empty(folder: Path, triton: TritonConfig) -> str:
    if triton.model_file:
        return f"no version of it has {triton.model_file!r:.200}, its default_model_filename"
    places = [x for x in entries(folder) if _is_version(x)] or [folder]
    held = ", ".join(_name(each.name) for place in places for each in entries(place)[:5])
    return f"it holds no {' or '.join(SUFFIXES)} file" + (f", only {held:.300}" if held else "")


def _hub_files(folder: Path) -> list[str]:
    """The model files of a Hugging Face folder, relative to it. Any other folder has none."""
    if not (find(folder, HUB_CONFIG) or find(folder, TOKENIZER) or repository_of(folder)):
        return []
    places = [x for x in (folder, folder / _EXPORTS) if x.is_dir()]
    files = (each for place in places for each in entries(place) if _is_model(each))
    return [each.relative_to(folder).as_posix() for each in files]


def _hub_names(folder: Path) -> list[str]:
    """The name to serve under, and then its aliases."""
    if repository := repository_of(folder):
        return [repository.rpartition("/")[2], repository, folder.name]
    return [_name(folder.name)]


def _mark_clashes(sources: list[Source]) -> list[Source]:
    merged: dict[tuple[str, str], Source] = {}
    for source in sources:
        if (first := merged.setdefault((source.name, source.version), source)) is not source:
            files = " and ".join("/".join(each.file.parts[-2:]) for each in (first, source))
            problem = f"{_name(files)} are both version {source.version} of it; keep one"
            merged[source.name, source.version] = replace(first, problem=problem)
    return list(merged.values())


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _is_version(path: Path) -> bool:
    return path.name.isascii() and path.name.isdigit() and path.is_dir()


def _name(text: str) -> str:
    """A file's name may hold bytes that are not text."""
    return text.encode(errors="replace").decode()


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    """The repository is scanned again for every index and every poll."""
    logging.getLogger("bittrue").warning("%s", message)
