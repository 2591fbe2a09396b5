"""Rewrite a function. The new one has the same globals, cells, file name and line numbers."""

from __future__ import annotations
import __future__

import ast
import copy
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType

from newir.dygraph.conversion.definitions import Definition, definition_of, nested_code
from newir.dygraph.conversion.exits import template
from newir.dygraph.conversion.syntax import BODY, RUNTIME, rewrite

_ORIGINAL = "_original_"


def is_converted(code: CodeType) -> bool:
    """Whether its calls and its reads of attributes go through the runtime."""
    return RUNTIME in code.co_freevars


def converted(function: FunctionType, runtime: ModuleType) -> FunctionType:
    """The rewritten function, or the function itself if it has no source text or is rewritten already."""
    code = function.__code__
    if is_converted(code):
        return function
    definition = definition_of(function)
    new = None if definition is None else _converted_code(definition, code)
    if new is None:
        return function
    cells = {RUNTIME: CellType(runtime), **dict(zip(code.co_freevars, function.__closure__ or ()))}
    closure = tuple(cells[name] for name in new.co_freevars)
    rewritten = FunctionType(new, function.__globals__, function.__name__, function.__defaults__, closure)
    rewritten.__kwdefaults__ = function.__kwdefaults__
    rewritten.__qualname__ = function.__qualname__
    return rewritten


@lru_cache(maxsize=4096)
def _converted_code(definition: Definition, code: CodeType) -> CodeType | None:
    try:
        new = _compiled(rewrite(_plain(definition.node)), definition.owner, code)
    except SyntaxError:  # it has something that means nothing in a nested function
        return None
    return _renamed(new, code.co_name)


def _plain(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """Copy a definition without what was evaluated when it was defined: its decorators and its defaults."""
    node = copy.deepcopy(node)
    function: ast.FunctionDef = template(f"def {_ORIGINAL}(): pass", node)[0]
    function.args = node.args
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(node.args.kwonlyargs)
    function.body = template("return A", node, A=node.body) if isinstance(node, ast.Lambda) else node.body
    return function


def _compiled(function: ast.FunctionDef, owner: str, like: CodeType) -> CodeType:
    """Compile it in a class, for private names, and in a function that has the free variables."""
    (outer,) = template(f"class {owner}:\n def outer({', '.join([RUNTIME, *like.co_freevars])}): pass", function)
    outer.body[0].body = [function]
    flags = __future__.annotations.compiler_flag
    module = compile(ast.Module([outer], []), like.co_filename, "exec", flags, dont_inherit=True)
    return next(each for each in nested_code(module) if each.co_name == _ORIGINAL)


def _renamed(code: CodeType, name: str) -> CodeType:
    """Give each nested body the name of its function, which is what a traceback should show."""
    name = name if code.co_name == _ORIGINAL or code.co_name.startswith(BODY) else code.co_name
    constants = tuple(_renamed(each, name) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_name=name, co_consts=constants)
