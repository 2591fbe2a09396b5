"""Find the syntax tree of a loaded function.

A line number is not enough: a line may hold several lambdas, and the file may have been edited since it was imported.
So a tree is accepted only if it compiles, in its place in the file, to the very bytecode that was loaded.
"""

from __future__ import annotations
import __future__

import ast
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

#: More lines than any file has. Moving one lambda down by this many tells its code from that of its neighbours.
_FAR = 1 << 24


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    #: The name of the class around it, which its private names are mangled with.
    owner: str
    #: The statement at the top level of the file that contains it.
    statement: ast.stmt


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def definition_of(function: FunctionType) -> Definition | None:
    code = function.__code__
    linecache.lazycache(code.co_filename, function.__globals__)  # for a module that is no plain file
    pytest_config = getattr(function.__globals__.get("__loader__"), "config", None)
    has_rewritten_asserts = "@pytest_ar" in function.__globals__
    return _definition(code, code.co_filename, pytest_config if has_rewritten_asserts else None)


@lru_cache(maxsize=4096)
def _definition(code: CodeType, path: str, pytest_config: object) -> Definition | None:
    linecache.checkcache(path)
    text = "".join(linecache.getlines(path))
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        return _source_file(text, flags, pytest_config).find(code)
    except (SyntaxError, ValueError):  # the file is being edited
        return None


class _SourceFile:
    def __init__(self, text: str, flags: int, pytest_config: object) -> None:
        self._text = text
        self._flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._pytest_config = pytest_config
        tree = ast.parse(text)
        self._definitions = _definitions_in(tree)
        self._whole = self._compiled(self._tree_as_loaded() if pytest_config else tree)

    def find(self, code: CodeType) -> Definition | None:
        place = (code.co_firstlineno, code.co_name)
        candidates = self._definitions.get(place, [])
        wanted = _without_positions(code)
        for index, candidate in enumerate(candidates):
            compiled = self._code_at(place, candidate) if len(candidates) == 1 else self._code_of_one(place, index)
            if any(_without_positions(each) == wanted for each in compiled):
                return candidate
        return None

    def _code_at(self, place: tuple[int, str], definition: Definition) -> Iterator[CodeType]:
        """Compile a definition within its file, and then alone as a notebook does. The bytecode can differ."""
        yield from (each for each in self._whole if (each.co_firstlineno, each.co_name) == place)
        alone = self._compiled(ast.Module([definition.statement], []))
        yield from (each for each in alone if (each.co_firstlineno, each.co_name) == place)

    def _code_of_one(self, place: tuple[int, str], index: int) -> Iterator[CodeType]:
        """As `_code_at`, for one of several lambdas that start on the same line."""
        tree = ast.parse(self._text)
        node, _owner, statement = _definitions_in(tree)[place][index]
        node.args.defaults = []  # a lambda among them would move too
        node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
        ast.increment_lineno(node, _FAR)
        for module in (tree, ast.Module([statement], [])):
            moved = [each for each in self._compiled(module) if each.co_firstlineno > _FAR]
            yield from moved[:1]

    def _compiled(self, tree: ast.Module) -> list[CodeType]:
        return list(nested_code(compile(tree, "<source>", "exec", self._flags, dont_inherit=True)))

    def _tree_as_loaded(self) -> ast.Module:
        """The tree with its assertions rewritten, as pytest does when it imports a test module."""
        tree = ast.parse(self._text)
        rewriter = sys.modules["_pytest.assertion.rewrite"]
        rewriter.rewrite_asserts(tree, self._text.encode(), None, self._pytest_config)
        return tree


_source_file = lru_cache(maxsize=32)(_SourceFile)


def _definitions_in(tree: ast.Module) -> dict[tuple[int, str], list[Definition]]:
    """The functions of a file, by first line and name."""
    found = defaultdict(list)
    for statement in tree.body:
        pending: list[tuple[ast.AST, str]] = [(statement, "_")]
        for node, owner in pending:
            if isinstance(node, ast.FunctionDef):
                first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                found[first_line, node.name].append(Definition(node, owner, statement))
            elif isinstance(node, ast.Lambda):
                found[node.lineno, "<lambda>"].append(Definition(node, owner, statement))
            inner_owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending += [(child, inner_owner) for child in ast.iter_child_nodes(node)]
    return found


def _without_positions(code: CodeType) -> CodeType:
    constants: list[Any] = [_without_positions(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=tuple(constants))
