"""Rewrite a function so that its control flow and its calls go through `runtime`, which sees the values.

A body becomes a nested function that shares the variables. What Python can decide still runs as Python does.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import Any

from newir.dygraph.conversion.exits import SCOPES, lower_exits, own_nodes, template

RUNTIME = "_newir_"
#: The name of each function that stands for a body.
BODY = "_body_"
_NEED_THEIR_FRAME = {"locals", "eval", "exec", "super", "globals", "vars", "dir"}
_READ_IT_ALL = {"sum", "list", "tuple", "min", "max", "sorted"}
_COMPARISONS: dict[type, str] = {
    ast.Is: "@is_same(A, B)",
    ast.IsNot: "@negation(@is_same(A, B))",
    ast.In: "@is_among(A, B)",
    ast.NotIn: "@negation(@is_among(A, B))",
    ast.Eq: "@is_equal(A, B)",
    ast.NotEq: "@is_equal(A, B, negated=True)",
}
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)


def rewrite(function: ast.FunctionDef) -> ast.FunctionDef:
    """One that looks at its own frame stays as it is, and so does one that leaves a `finally` block early."""
    nodes = list(own_nodes(function.body))
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    if any(call.func.id in ("locals", "eval", "exec") or (call.func.id == "vars" and not call.args) for call in calls):  # type: ignore[attr-defined]
        return function
    finals = (each for node in nodes for each in own_nodes(getattr(node, "finalbody", [])))
    if any(isinstance(each, (ast.Return, ast.Break, ast.Continue)) for each in finals):
        return function
    is_generator = any(isinstance(node, _SUSPENDS) for node in nodes)
    body = function.body if is_generator else lower_exits(function.body)
    scope = _Scope(function, body, is_generator)
    function.body = scope.function_body(body, function)
    return function


def _bound_names(statements: Sequence[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)
    return names


def _can_wait(*nodes: ast.AST) -> bool:
    """Whether expressions mean the same inside a lambda."""
    return not any(isinstance(each, (ast.NamedExpr, *_SUSPENDS)) for node in nodes for each in ast.walk(node))


class _Scope(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef, body: list[ast.stmt], is_generator: bool) -> None:
        nodes = list(own_nodes(body))
        self._globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self._nonlocals = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        self._arguments = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
        self._self = next((each.arg for each in (*function.args.posonlyargs, *function.args.args)), None)
        self._is_generator, self._serial = is_generator, itertools.count()

    def function_body(self, body: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
        """An annotation makes a name local and leaves it unbound."""
        local = _bound_names(body) - self._globals - self._nonlocals - set(self._arguments)
        head = [f"{name}: 0" for name in sorted(local)] + _declarations(self._globals, self._nonlocals)
        return [*template("\n".join(head), at), *self._block(body)]

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        visited = [self.visit(statement) for statement in statements]
        return [each for found in visited for each in (found if isinstance(found, list) else [found])]

    def _body(self, statements: list[ast.stmt], at: ast.AST, argument: str = "") -> tuple[str, list[ast.stmt]]:
        name, bound = f"{BODY}{next(self._serial)}", _bound_names(statements)
        head = _declarations(self._globals, bound - self._globals)
        (definition,) = template(f"def {name}({argument}):\n " + "\n ".join([*head, "pass"]), at)
        definition.body += self._block(statements)
        return name, [definition]

    def _stays(self, node: ast.stmt) -> bool:
        """In a generator, a statement that yields or leaves is Python's to run, and so is one around an exit."""
        kinds = (*_SUSPENDS, ast.Return, ast.Break, ast.Continue)
        return self._is_generator and any(isinstance(each, kinds) for each in own_nodes([node]))

    def _expression(self, text: str, at: ast.AST, **parts: Any) -> Any:
        return template(text.replace("@", f"{RUNTIME}."), at, **parts)[0].value

    def _statement(self, text: str, at: ast.AST, **parts: Any) -> list[Any]:
        return template(text.replace("@", f"{RUNTIME}."), at, **parts)

    def visit_If(self, node: ast.If) -> Any:
        if self._stays(node):
            return self.generic_visit(node)
        (then, first), (otherwise, second) = self._body(node.body, node), self._body(node.orelse, node)
        return [*first, *second, *self._statement(f"@branch(A, {then}, {otherwise})", node, A=self._test(node.test))]

    def visit_While(self, node: ast.While) -> Any:
        if self._stays(node):
            return self.generic_visit(node)
        test, first = self._body([ast.copy_location(_Decide(node.test), node)], node)
        body, second = self._body(node.body, node)
        loop = self._statement(f"@while_loop({test}, {body}, {_stopper(node)})", node)
        return [*first, *second, *loop, *self._block(node.orelse)]

    def visit__Decide(self, node: _Decide) -> Any:
        return self._statement("return A", node, A=self._test(node.value))

    def visit_For(self, node: ast.For) -> Any:
        if self._stays(node):
            return self.generic_visit(node)
        body, first = self._body([*template("A = _item_", node, A=node.target), *node.body], node, "_item_")
        loop = self._statement(f"@for_loop(A, {body}, {_stopper(node)})", node, A=self.visit(node.iter))
        return [*first, *loop, *self._block(node.orelse)]

    def visit_Assert(self, node: ast.Assert) -> Any:
        failure = "raise AssertionError(B)" if node.msg else "raise AssertionError"
        return self._block(template(f"if __debug__ and not A: {failure}", node, A=node.test, B=node.msg))

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        if node.exc is not None and _can_wait(node.exc):
            node.exc = self._expression("@describing(lambda: A)", node, A=node.exc)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        self.generic_visit(node)
        if node.handlers and not self._is_generator:
            (guard,) = self._statement("with @catching(): pass", node)
            guard.body, node.body = node.body, [guard]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self._block(template("A = B" if node.value else "pass", node, A=node.target, B=node.value))

    def visit_Global(self, node: ast.AST) -> Any:
        return template("pass", node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        return rewrite(node)

    def visit_ClassDef(self, node: ast.AST) -> Any:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def _test(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_wait(*node.values[1:]):
            return self._joined(node, [self._test(each) for each in node.values])
        return self._expression("@truth(A)", node, A=self.visit(node))

    def _joined(self, node: ast.BoolOp, values: list[ast.expr]) -> Any:
        name, found = "both" if isinstance(node.op, ast.And) else "either", values[-1]
        for value in reversed(values[:-1]):
            found = self._expression(f"@{name}(A, lambda: B)", node, A=value, B=found)
        return found

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        can_wait = _can_wait(*node.values[1:])
        self.generic_visit(node)
        return self._joined(node, node.values) if can_wait else node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        repeats_list = isinstance(node.op, ast.Mult) and ast.List in (type(node.left), type(node.right))
        self.generic_visit(node)
        return self._expression("@multiplied(A, B)", node, A=node.left, B=node.right) if repeats_list else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self._expression("@negation(A)", node, A=self._test(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        parts = {"A": self._test(node.test), "B": self.visit(node.body), "C": self.visit(node.orelse)}
        return self._expression("@branch(A, lambda: B, lambda: C)", node, **parts)

    def visit_Compare(self, node: ast.Compare) -> Any:
        (op, *later), (middle, *rest) = node.ops, node.comparators
        if later and _can_wait(*rest):
            left, shared = (ast.Name(f"_{side}{next(self._serial)}_", ast.Load()) for side in ("left", "middle"))
            pair = [ast.Compare(left, [op], [shared]), ast.Compare(shared, later, rest)]
            chain = ast.fix_missing_locations(ast.copy_location(ast.BoolOp(ast.And(), pair), node))  # type: ignore[arg-type]
            parts = {"A": self.visit(chain), "B": self.visit(node.left), "C": self.visit(middle)}
            return self._expression(f"(lambda {left.id}, {shared.id}: A)(B, C)", node, **parts)
        self.generic_visit(node)
        if later or type(op) not in _COMPARISONS:
            return node
        text = _COMPARISONS[type(op)]
        return self._expression(text, node, A=node.left, B=node.comparators[0])

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr != "append":  # `names` looks for that right after its list
            self._note_read(node)
        elif isinstance(node.ctx, ast.Store):
            node.value = self._expression(f"@setting(A, {node.attr!r})", node.value, A=node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if isinstance(node.target, ast.Attribute):
            self._note_read(node.target)
        return node

    def visit_match_case(self, node: ast.match_case) -> Any:
        """A pattern may hold dotted names, which must stay as they are."""
        node.guard = node.guard and self.visit(node.guard)
        node.body = self._block(node.body)
        return node

    def _note_read(self, node: ast.Attribute) -> None:
        node.value = self._expression(f"@reading(A, {node.attr!r})", node.value, A=node.value)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = self._expression("@indexed(A)", node.value, A=node.value)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "super" and not node.args and self._self:
            return self._expression(f"super(__class__, {self._self})", node)
        if name in _READ_IT_ALL and node.args and isinstance(lazy := node.args[0], ast.GeneratorExp):
            node.args[0] = ast.copy_location(ast.ListComp(lazy.elt, lazy.generators), lazy)
        self.generic_visit(node)
        if name not in _NEED_THEIR_FRAME:
            node.func = self._expression("@callee(A)", node.func, A=node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        """Each level is a loop whose body binds its targets in a comprehension of one trip."""
        if not _can_wait(node) or any(isinstance(each, SCOPES) for each in ast.walk(node.elt)):
            return self.generic_visit(node)
        items = f"_items{next(self._serial)}_"
        found = self._expression(f"{items}.append(A)", node, A=self.visit(node.elt))
        for level in reversed(node.generators):
            for test in reversed(level.ifs):
                found = self._expression("@branch(A, lambda: B, lambda: None)", node, A=self._test(test), B=found)
            parts = {"A": self.visit(level.iter), "B": found, "C": level.target}
            found = self._expression("@for_loop(A, lambda _item_: [B for C in [_item_]], None)", node, **parts)
        return self._expression(f"(lambda {items}: (A, {items})[1])([])", node, A=found)


class _Decide(ast.stmt):
    """Returns the truth of a loop's test."""

    _fields = ("value",)
    value: ast.expr

    def __init__(self, value: ast.expr) -> None:
        self.value = value


def _stopper(loop: ast.AST) -> str:
    flag = getattr(loop, "stop_flag", None)
    return f"lambda: {flag}" if flag else "None"


def _declarations(global_names: set[str], nonlocal_names: set[str]) -> list[str]:
    pairs = (("global", global_names), ("nonlocal", nonlocal_names))
    return [f"{word} {', '.join(sorted(names))}" for word, names in pairs if names]
