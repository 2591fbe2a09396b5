"""From a function to its converted twin, which has the same globals, cells, file name and line numbers."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import linecache
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from newir.dygraph.conversion.exits import template
from newir.dygraph.conversion.syntax import BODY, RUNTIME, rewrite

_ORIGINAL = "_original_"
#: Python 3.14 took small numbers and common constants out of the table.
CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_ANNOTATIONS = 0x04 | 0x10  # a function's flags: a tuple of them, or from 3.14 a function that gives them
_NAMING = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}


def is_newir(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "newir"


@lru_cache(maxsize=4096)
def is_library(module: str | None) -> bool:
    """Whether a module is newir, Python's own, or an installed one that makes no use of newir."""
    if is_newir(module) or module in sys.builtin_module_names:
        return True
    space = getattr(sys.modules.get(module or ""), "__dict__", {})
    file = space.get("__file__") or ""
    if "site-packages" not in file and "dist-packages" not in file:
        return file.startswith(sysconfig.get_path("stdlib"))
    homes = [
        each.__name__ if isinstance(each, ModuleType) else each.__module__
        for each in list(space.values())
        if issubclass(type(each), (ModuleType, FunctionType, type))
    ]
    return not any(map(is_newir, homes))


def is_users(function: FunctionType) -> bool:
    return not is_library(function.__globals__.get("__name__"))


def converted(function: FunctionType, runtime: ModuleType) -> FunctionType:
    """The function itself, if it has no source text or is converted already."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if RUNTIME in code.co_freevars or (new := _converted_code(code, code.co_filename, text)) is None:
        return function
    cells = {RUNTIME: CellType(runtime), **dict(zip(code.co_freevars, function.__closure__ or ()))}
    closure = tuple(cells[name] for name in new.co_freevars)
    twin = FunctionType(new, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


@lru_cache(maxsize=4096)
def _converted_code(code: CodeType, file: str, text: str) -> CodeType | None:
    """The text must compile to this very code: the file may have changed, and a line may have several lambdas."""
    for node, owner in _definitions(text).get((code.co_firstlineno, code.co_name), ()):
        try:
            wanted = _fingerprint(code)
            if "'@py" in str(wanted) or _fingerprint(_compiled(_plain(node), owner, code)) == wanted:  # see pytest
                return _renamed(_compiled(rewrite(_plain(node)), owner, code), code.co_name)
        except SyntaxError:
            continue
    return None


@lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[int, str], list[tuple[Any, str]]]:
    """The functions of a file by first line and name, each with the name of the class around it."""
    found: dict[tuple[int, str], list[tuple[Any, str]]] = {}
    try:
        pending: list[tuple[Any, str]] = [(ast.parse(text), "_")]
    except (SyntaxError, ValueError):
        return found
    for node, owner in pending:
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((first, getattr(node, "name", "<lambda>")), []).append((node, owner))
        pending += [
            (each, node.name if isinstance(node, ast.ClassDef) else owner) for each in ast.iter_child_nodes(node)
        ]
    return found


def _plain(node: Any) -> ast.FunctionDef:
    """A copy without what was evaluated when the function was defined."""
    node = copy.deepcopy(node)
    function: ast.FunctionDef = template(f"def {_ORIGINAL}(): pass", node)[0]
    function.args = node.args
    function.args.defaults, function.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    function.body = template("return A", node, A=node.body) if isinstance(node, ast.Lambda) else node.body
    return function


def _compiled(function: ast.FunctionDef, owner: str, like: CodeType) -> CodeType:
    """In a class, for private names, and in a function that has the free variables."""
    (outer,) = template(f"class {owner}:\n def outer({', '.join([RUNTIME, *like.co_freevars])}): pass", function)
    outer.body[0].body = [function]
    flags = __future__.annotations.compiler_flag
    module = compile(ast.Module([outer], []), like.co_filename, "exec", flags, dont_inherit=True)
    return next(each for each in nested_code(module) if each.co_name == _ORIGINAL)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _fingerprint(code: CodeType) -> list[Any]:
    """The names, constants and operators in order, which do not depend on what was compiled around the function.

    The annotations of nested functions do, so a function that has some is judged by its nested code alone.
    """
    found: list[Any] = []
    for each in nested_code(code):
        if each.co_name == "__annotate__":
            continue
        steps = list(dis.get_instructions(each))
        flags = [step.arg or 0 for step in steps if step.opname in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE")]
        if any(flag & _ANNOTATIONS for flag in flags):
            found += [step.argval for step in steps if str(step.argval).startswith("@py")]
            continue
        for step in steps:
            if step.opname.startswith(("BINARY", "INPLACE", "UNARY", "IS_OP", "CONTAINS", *CONSTANT_LOADS[1:])):
                found.append((step.opname, step.arg))
            elif (
                step.opcode in _NAMING and not isinstance(step.argval, CodeType) and "<locals>" not in repr(step.argval)
            ):
                found.append((type(step.argval), step.argval))
    return found


def _renamed(code: CodeType, name: str) -> CodeType:
    """So that a traceback shows a body under the name of its function."""
    name = name if code.co_name == _ORIGINAL or code.co_name.startswith(BODY) else code.co_name
    constants = tuple(_renamed(each, name) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_name=name, co_consts=constants)
