"""Turn `return`, `break` and `continue` into flags, since a region of the IR has one way out."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
#: The variables that hold what a function is to return, and whether it has reached a `return`.
RESULT = "_result_"
RETURNED = "_returned_"
_LOOPS = (ast.For, ast.While)


def template(text: str, at: ast.AST, **parts: ast.AST | None) -> list[Any]:
    """Parse statements, put them on the first line of `at`, and replace the names in `parts` with those trees.

    The caller knows from its text which kind of statement each is.
    """
    line = getattr(at, "lineno", 1)
    column = getattr(at, "col_offset", 0)
    is_one_line = getattr(at, "end_lineno", None) == line
    end_column = getattr(at, "end_col_offset", column) if is_one_line else column

    class Fill(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST | None:
            if isinstance(node, ast.Name) and node.id in parts:
                return parts[node.id]
            if "lineno" in node._attributes:
                vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=end_column)
            return self.generic_visit(node)

    return [Fill().visit(statement) for statement in ast.parse(text).body]


def own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Walk some trees, without going into nested scopes or the targets of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, SCOPES):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def lower_exits(body: list[ast.stmt]) -> list[ast.stmt]:
    """Rewrite a function's body to have one `return`, at its end. A loop that can be left early gains a `stop_flag`."""
    last = body[-1]
    returns_early = any(isinstance(node, ast.Return) and node is not last for node in own_nodes(body))
    if not returns_early and isinstance(last, ast.Return):
        return [*_Exits().block(body[:-1], []), last]
    if not returns_early:
        return _Exits().block(body, [])
    whole = body if _always_leaves(body) else [*body, *template("return", last)]
    start = template(f"{RETURNED} = False", body[0])
    end = template(f"return {RESULT}", last)
    return [*start, *_Exits().block(whole, []), *end]


def _exits(node: ast.AST) -> set[type]:
    """The kinds of exit that can take control out of a statement."""
    if isinstance(node, (ast.Return, ast.Break, ast.Continue)):
        return {type(node)}
    if isinstance(node, (*SCOPES, ast.expr)):
        return set()
    if isinstance(node, _LOOPS):
        return (_exits_of(node.body) & {ast.Return}) | _exits_of(node.orelse)
    return _exits_of(list(ast.iter_child_nodes(node)))


def _exits_of(nodes: Sequence[ast.AST]) -> set[type]:
    return {kind for node in nodes for kind in _exits(node)}


def _always_leaves(statements: Sequence[ast.stmt]) -> bool:
    """Whether control never reaches the end of these statements."""
    for node in statements:
        match node:
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                return True
            case ast.If(body=body, orelse=orelse) if _always_leaves(body) and _always_leaves(orelse):
                return True
            case ast.While(test=ast.Constant(value=test), body=body) if test and ast.Break not in _exits_of(body):
                return True
    return False


class _Exits:
    """Replaces exits with flags, and guards what follows them.

    Loops are numbered, and `loops` has those around a statement. In loop N, `_skipN_` says that the rest of this trip
    is to be skipped, and `_stopN_` that no other trip follows.
    """

    def __init__(self) -> None:
        self._serial = itertools.count()

    def block(self, statements: Sequence[ast.stmt], loops: list[int]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for position, node in enumerate(statements):
            rest = list(statements[position + 1 :])
            if not _exits(node):
                done += self._statement(node, loops)
                continue
            if _always_leaves([node]):
                rest = []
            elif isinstance(node, ast.If) and (_always_leaves(node.body) or _always_leaves(node.orelse)):
                continuing_side = node.orelse if _always_leaves(node.body) else node.body
                continuing_side.extend(rest)  # which then needs no flag
                rest = []
            return [*done, *self._statement(node, loops), *self._unless(_trip_flag(loops), rest, loops)]
        return done

    def _unless(self, flag: str, statements: list[ast.stmt], loops: list[int]) -> list[ast.stmt]:
        if not statements:
            return []
        (guard,) = template(f"if {flag}: pass", statements[0])
        guard.orelse = self.block(statements, loops)
        return [guard]

    def _statement(self, node: ast.stmt, loops: list[int]) -> list[ast.stmt]:
        match node:
            case ast.Return(value=value):
                flags = [RETURNED, *(f"_{kind}{loop}_" for loop in loops for kind in ("skip", "stop"))]
                store = template(f"{RESULT} = A" if value else f"{RESULT} = None", node, A=value)
                return [*store, *template(f"{' = '.join(flags)} = True", node)]
            case ast.Break():
                return template(f"_skip{loops[-1]}_ = _stop{loops[-1]}_ = True", node)
            case ast.Continue():
                return template(f"_skip{loops[-1]}_ = True", node)
            case ast.For() | ast.While():
                return self._loop(node, loops)
        if not isinstance(node, SCOPES):
            self._lower_blocks_of(node, loops)
        return [node]

    def _lower_blocks_of(self, node: ast.stmt, loops: list[int]) -> None:
        """Rewrite the blocks of an `if`, a `with`, a `try` or a `match` in place."""
        # An exit from the body of a `try` skips its `else`.
        may_skip_else = hasattr(node, "handlers") and _exits_of(getattr(node, "body", []))
        for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                statements = getattr(owner, field, None)
                if statements and field == "orelse" and may_skip_else:
                    setattr(owner, field, self._unless(_trip_flag(loops), statements, loops))
                elif statements:
                    setattr(owner, field, self.block(statements, loops))

    def _loop(self, node: ast.For | ast.While, loops: list[int]) -> list[ast.stmt]:
        """Rewrite a loop, and move its `else` after it."""
        number = next(self._serial)
        exits = _exits_of(node.body)
        otherwise = node.orelse
        start = template(f"_skip{number}_ = False", node) if exits else []
        node.body = [*start, *self.block(node.body, [*loops, number])]
        node.orelse = []
        if exits <= {ast.Continue}:
            return [node, *self.block(otherwise, loops)]
        stop_flag = vars(node)["stop_flag"] = f"_stop{number}_"
        return [*template(f"{stop_flag} = False", node), node, *self._unless(stop_flag, otherwise, loops)]


def _trip_flag(loops: list[int]) -> str:
    """The flag that skips the rest of the innermost loop's trip, or outside loops, the rest of the function."""
    return f"_skip{loops[-1]}_" if loops else RETURNED
