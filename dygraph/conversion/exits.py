"""Turn `return`, `break` and `continue` into flags, since a region of the IR has one way out."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
RESULT, RETURNED = "_result_", "_returned_"
_LOOPS = (ast.For, ast.While)


def template(text: str, at: ast.AST, **parts: Any) -> list[Any]:
    """Statements on the first line of `at`, with the names in `parts` replaced by those trees."""

    class Fill(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, ast.Name) and node.id in parts:
                return parts[node.id]
            if "lineno" in node._attributes:
                line, column = getattr(at, "lineno", 1), getattr(at, "col_offset", 0)
                is_short = getattr(at, "end_lineno", None) == line
                end = getattr(at, "end_col_offset", column) if is_short else column
                vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=end)
            return self.generic_visit(node)

    return [Fill().visit(statement) for statement in ast.parse(text).body]


def own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """These and all below them, but for the insides of nested scopes and the targets of comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, SCOPES):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def lower_exits(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body with one `return`, at its end. A loop that can be left early gains a `stop_flag`."""
    last = body[-1]
    if not any(isinstance(node, ast.Return) and node is not last for node in own_nodes(body)):
        ending = body[-1:] if isinstance(last, ast.Return) else []
        return [*_Exits().block(body[: len(body) - len(ending)], []), *ending]
    whole = body if _always_leaves(body) else [*body, *template("return", last)]
    return [*template(f"{RETURNED} = False", body[0]), *_Exits().block(whole, []), *template(f"return {RESULT}", last)]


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
    for node in statements:
        if isinstance(node, (ast.Return, ast.Break, ast.Continue, ast.Raise)):
            return True
        if isinstance(node, ast.If) and _always_leaves(node.body) and _always_leaves(node.orelse):
            return True
        is_endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value
        if is_endless and ast.Break not in _exits_of(node.body):  # type: ignore[attr-defined]
            return True
    return False


class _Exits:
    """`loops` numbers those around a statement. Each has a flag that ends the trip, and one that ends the loop."""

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
                (node.orelse if _always_leaves(node.body) else node.body).extend(rest)
                rest = []
            return [*done, *self._statement(node, loops), *self._unless(_trip_flag(loops), rest, loops)]
        return done

    def _unless(self, flag: str, statements: list[ast.stmt], loops: list[int]) -> list[ast.stmt]:
        if not statements:
            return []
        (guard,) = template(f"if {flag}: pass", statements[0])
        guard.orelse = self.block(statements, loops)
        return [guard]

    def _statement(self, node: Any, loops: list[int]) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            flags = [RETURNED, *(f"_{kind}{loop}_" for loop in loops for kind in ("skip", "stop"))]
            return template(f"{RESULT} = {'A' if node.value else None}\n{' = '.join(flags)} = True", node, A=node.value)
        if isinstance(node, (ast.Break, ast.Continue)):
            return template(f"_skip{loops[-1]}_ = {f'_stop{loops[-1]}_ = ' * isinstance(node, ast.Break)}True", node)
        if isinstance(node, _LOOPS):
            return self._loop(node, loops)
        if isinstance(node, SCOPES):
            return [node]  # type: ignore[list-item]
        skips_else = hasattr(node, "handlers") and _exits_of(node.body)
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if statements := getattr(holder, field, None):
                    guarded = (
                        self._unless(_trip_flag(loops), statements, loops) if skips_else and field == "orelse" else []
                    )
                    setattr(holder, field, guarded or self.block(statements, loops))
        return [node]

    def _loop(self, node: Any, loops: list[int]) -> list[ast.stmt]:
        number, exits, otherwise = next(self._serial), _exits_of(node.body), node.orelse
        start = template(f"_skip{number}_ = False", node) if exits else []
        node.body, node.orelse = [*start, *self.block(node.body, [*loops, number])], []
        if exits <= {ast.Continue}:
            return [node, *self.block(otherwise, loops)]
        node.stop_flag = f"_stop{number}_"
        return [*template(f"{node.stop_flag} = False", node), node, *self._unless(node.stop_flag, otherwise, loops)]


def _trip_flag(loops: list[int]) -> str:
    return f"_skip{loops[-1]}_" if loops else RETURNED
