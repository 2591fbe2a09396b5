"""Find a model's graph, and then its parameters, in each of the layouts that Paddle has written."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from newir.ir.types import TensorType
from newir.support.caller import warn_caller
from newir.support.errors import ModelFileError
from newir.support.limits import require_within
from newir.translator.files.folders import Directory, Folder, is_hidden
from newir.translator.files.formats import ARCHIVES, GRAPHS, Format, identify
from newir.translator.files.params import OtherTypes, StoredTensor, index_params, require_match, sealed
from newir.translator.files.sources import Absent, FileSource, Source, unlock

_GRAPH_SUFFIXES = (".pdmodel", ".json")  # one model may be there in both forms; the first runs on either executor
_WEIGHT_SUFFIXES = (".pdiparams.info", ".pdiparams", ".pdparams", ".pdopt")
_FAILED_DOWNLOADS = (Format.LFS_POINTER, Format.WEB_PAGE)
_MEANT_AS_GRAPHS = (*GRAPHS, *_FAILED_DOWNLOADS)
_OTHER_MODELS = (*_FAILED_DOWNLOADS, Format.ONNX, Format.LITE)
_SEARCHED_FOLDERS = 100  # for a hint, so a home folder must not take long
_LISTED = 5


@dataclass(frozen=True)
class Layout:
    graph: Source
    folder: Folder | None = None  # None for a graph in memory
    file: str = ""  # the graph's name in the folder
    weights: Source | None = None  # if the user named them
    needs_params: bool = True
    other_types: OtherTypes | None = None

    def parameters(self, saved: Mapping[str, TensorType], needed: Sequence[str]) -> dict[str, StoredTensor]:
        """`saved` lists all that a combined file holds, in its order; the other layouts need hold only `needed`."""
        try:
            tensors = self._parameters(saved, needed)
            checked = sealed({name: tensors[name] for name in needed})
        finally:  # the graph and the weights are opened one after the other, and a save may come between
            for file in (self.graph, self.weights):
                if isinstance(file, FileSource) and file.is_replaced():
                    raise ModelFileError(f"{file.name} was replaced while the model was being loaded; load it again")
        unlock(tensor.source for tensor in checked.values())
        return checked

    def _parameters(self, saved: Mapping[str, TensorType], needed: Sequence[str]) -> dict[str, StoredTensor]:
        if not needed and not (self.weights and self.weights.size):
            return {}
        weights = self.weights or self._beside(".pdiparams")
        if weights is None and self.folder and self.file == "__model__":
            weights = self.folder.open("__params__")
        if weights is None and (separate := self._separate_files(saved, needed)):
            return separate
        if (weights := weights or self._beside(".pdparams") or self._only_params_file()) is None:
            problem = f"{self.graph.name} has {len(needed)} parameters, but {self._what_is_missing()}"
            if self.needs_params:
                raise ModelFileError(problem)
            return {name: _as_declared(Absent(problem), saved[name]) for name in needed}
        require_within("file_bytes", weights.size, f"the size in bytes of {weights.name}")
        if (form := identify(weights)) is Format.PICKLE:
            return self._checkpoint(weights, saved, needed)
        if form not in (Format.TENSORS, Format.EMPTY, Format.UNKNOWN):
            hint = "; are the graph and the params swapped?" if form in GRAPHS else ""
            raise ModelFileError(f"{weights.name} is not a params file: it is {form.value}{hint}")
        return index_params(weights, saved, self.other_types)

    def _beside(self, suffix: str) -> Source | None:
        files = map(self.folder.open, _spellings(_stem(self.file), [suffix])) if self.folder else ()
        return next(filter(None, files), None)

    def _what_is_missing(self) -> str:
        if self.folder is None:
            return "none were given: pass the params file, or its bytes, as params="
        usual = "__params__" if self.file == "__model__" else f"{_stem(self.file)}.pdiparams"
        return f"there is no {usual} in {self.folder.name}; if the file has another name, pass it as params="

    def _separate_files(self, saved: Mapping[str, TensorType], needed: Sequence[str]) -> dict[str, StoredTensor]:
        if self.folder is None:
            return {}
        files = {name: self.folder.open_variable(name, self.file) for name in needed}
        if any(files.values()) and (missing := [name for name, file in files.items() if file is None]):
            raise ModelFileError(f"{self.folder.name} has a file for each parameter, but none for {_some(missing)}")
        return {
            name: index_params(file, {name: saved[name]}, self.other_types)[name]
            for name, file in files.items()
            if file
        }

    def _only_params_file(self) -> Source | None:
        """Paddle 1 let both files have any name. They are a pair if the folder has nothing else to choose."""
        if self.folder is None or len(_models(self.folder)) > 1:
            return None
        candidates = [name for name, form in _formats(self.folder).items() if form is Format.TENSORS]
        if len(candidates) != 1:
            return None
        (name,) = candidates
        if _suffix(name) or _suffix(self.file):  # with a suffix, a name says which other file is its own
            warn_caller(
                f"{self.graph.name} has no params file of its own name, so it is paired with {name}, which may be "
                "another model's. If the two belong together, pass that file as params= (--params)"
            )
        return self.folder.open(name)

    def _checkpoint(
        self, weights: Source, saved: Mapping[str, TensorType], needed: Sequence[str]
    ) -> dict[str, StoredTensor]:
        from newir.translator.files.pickles import read_weights

        tensors = read_weights(weights)
        if any(name not in tensors for name in needed) and (state := self._beside(".pdopt")):
            tensors = read_weights(state) | tensors
        if missing := [name for name in needed if name not in tensors]:
            raise ModelFileError(f"{weights.name} does not match the graph: it lacks the parameter {_some(missing)}")
        for name in needed:
            tensors[name] = tensors[name].read_as(saved[name])
            require_match(name, tensors[name], saved[name])
        return {name: tensors[name] for name in needed}


def _as_declared(source: Source, declared: TensorType) -> StoredTensor:
    assert declared.dtype is not None
    return StoredTensor(source, 0, declared.dtype, tuple(1 if dim is None else dim for dim in declared.dims))


def layout_at(path: Path) -> Layout:
    """From a folder, an archive, any one of a model's files, or their common prefix."""
    folder = Directory(path.parent)
    if os.path.isfile(path):
        return _from_file(FileSource(path), folder, path.name)
    is_folder = os.path.isdir(path)
    if not (is_folder and _models(Directory(path))) and (layout := _with_stem(folder, path.name)):
        return layout
    if is_folder and not _models(Directory(path)) and (below := _graphs_below(path)):
        listed = ", ".join(below[:_LISTED]) + (" and more" if below[_LISTED:] else "")
        raise ModelFileError(f"{path} has no model directly in it, but has below it: {listed}; give that path")
    if is_folder:
        return _only_model([Directory(path)], str(path))
    for name in _spellings(path.name, _WEIGHT_SUFFIXES):
        if weights := folder.open(name):
            raise _no_graph(weights)
    raise ModelFileError(f"there is no file or folder {path}, and no {path.name}.pdmodel or {path.name}.json beside it")


def layout_of(source: Source) -> Layout:
    """From a graph or an archive alone."""
    if (form := identify(source)) in ARCHIVES:
        from newir.translator.files.archives import archive_folders

        return _only_model(archive_folders(source), source.name)
    if form in (Format.TENSORS, Format.PICKLE):
        raise _no_graph(source)
    if form not in (*GRAPHS, Format.IR_TEXT, Format.UNKNOWN):  # a damaged graph gets the parser's message
        raise ModelFileError(f"{source.name} is not a Paddle model: it is {form.value}")
    return Layout(source)


def _from_file(file: Source, folder: Folder, name: str) -> Layout:
    form, suffix = identify(file), _suffix(name)
    if (suffix in _WEIGHT_SUFFIXES and form not in GRAPHS) or form in (Format.TENSORS, Format.PICKLE):
        layout = _with_stem(folder, _stem(name))
        if layout is None and form is Format.TENSORS and suffix not in _WEIGHT_SUFFIXES and _models(folder):
            layout = _only_model([folder], folder.name)
        if layout is None:
            raise _no_graph(file)
        is_auxiliary = suffix in (".pdiparams.info", ".pdopt")
        return Layout(layout.graph, folder, layout.file, None if is_auxiliary else file)
    layout = layout_of(file)
    return layout if layout.folder else Layout(file, folder, name)


def _with_stem(folder: Folder, stem: str) -> Layout | None:
    for name in _spellings(stem, _GRAPH_SUFFIXES):
        if (file := folder.open(name)) and (_suffix(name) == ".pdmodel" or identify(file) in _MEANT_AS_GRAPHS):
            return Layout(layout_of(file).graph, folder, name)
    return None


def _only_model(folders: Sequence[Folder], place: str) -> Layout:
    models = [(folder, name) for folder in folders for name in _models(folder)]
    if len(models) > 1:
        listed = ", ".join(f"{folder.name}/{name}".removeprefix(f"{place}/") for folder, name in models)
        raise ModelFileError(f"{place} holds {len(models)} models: {listed}; give the path of one")
    for folder, name in models:
        if file := folder.open(name):
            return Layout(layout_of(file).graph, folder, name)
    files = [(folder, name, form) for folder in folders for name, form in _formats(folder).items()]
    for folder, name, form in files:
        if form in (Format.PICKLE, Format.TENSORS) and _suffix(name) != ".pdopt":
            _with_stem(folder, _stem(name))  # which says so if its graph failed to download
            if file := folder.open(name):
                raise _no_graph(file)
    hint = next((f"; {name!r} is {form.value}" for _, name, form in files if form in _OTHER_MODELS), "")
    raise ModelFileError(
        f"{place} holds no Paddle model: no .pdmodel, __model__ or Paddle 3 .json, under any name{hint}"
    )


def _graphs_below(path: Path) -> list[str]:
    """The graphs in the folders within this one, as unpacking an archive leaves them. It goes by names alone."""
    found = []
    for parent, folders, files in islice(os.walk(path), _SEARCHED_FOLDERS):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and not is_hidden(name))
        stems = {_stem(name) for name in files if _suffix(name) == ".pdiparams"}
        for name in sorted(name for name in files if not is_hidden(name)):
            if (
                name == "__model__"
                or _suffix(name) == ".pdmodel"
                or (_suffix(name) == ".json" and _stem(name) in stems)
            ):
                found.append(os.path.join(parent, name))
    return [graph for graph in found if Path(graph).parent != path]


def _formats(folder: Folder) -> dict[str, Format]:
    return {name: identify(file) for name in folder.names() if (file := folder.open(name))}


def _models(folder: Folder) -> list[str]:
    """The graph of each. One under a usual name counts even if it is damaged, so that the message says so."""
    names = [
        name
        for name, form in _formats(folder).items()
        if form in GRAPHS or name == "__model__" or _suffix(name) == ".pdmodel"
    ]
    stems = {_stem(name) for name in names if _suffix(name) == ".pdmodel"}
    return [name for name in names if _suffix(name) in ("", ".pdmodel") or _stem(name) not in stems]


def _suffix(name: str) -> str:
    """In lower case; empty unless it is one of Paddle's."""
    return next(filter(name.lower().endswith, (*_GRAPH_SUFFIXES, *_WEIGHT_SUFFIXES)), "")


def _stem(name: str) -> str:
    return name[: len(name) - len(_suffix(name))]


def _spellings(stem: str, suffixes: Sequence[str]) -> list[str]:
    return [stem + each for suffix in suffixes for each in (suffix, suffix.upper())]


def _some(names: Sequence[str]) -> str:
    return repr(names[0]) + (f" and {len(names) - 1} more" if names[1:] else "")


def _no_graph(weights: Source) -> ModelFileError:
    if identify(weights) is Format.PICKLE:
        return ModelFileError(
            f"{weights.name} holds weights only, as paddle.save writes them, and no program to run. Export an "
            "inference model (.pdmodel or .json, with .pdiparams) with paddle.jit.save or your toolkit's export script"
        )
    return ModelFileError(
        f"{weights.name} holds only parameters; its graph (.pdmodel, .json or __model__) is missing, "
        "or the two are swapped"
    )
