"""Rewrite a function so that its control flow and its calls go through `runtime`, which sees the values.

Each body becomes a nested function that shares the variables. So `if x > 0: y = f(x)` becomes, in short:

    def _body_0():
        nonlocal y
        y = _newir_.callee(f)(x)
    def _body_1():
        pass
    _newir_.branch(_newir_.truth(x > 0), _body_0, _body_1)

In the templates here, `@name` is a function of the runtime, and `A`, `B` and `C` are trees to fill in.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

from newir.dygraph.conversion.exits import SCOPES, lower_exits, own_nodes, template

RUNTIME = "_newir_"
#: The name of each function that stands for a body.
BODY = "_body_"
#: These must be called directly, since they look at their caller's frame.
_NEED_THEIR_FRAME = {"locals", "eval", "exec", "super", "globals", "vars", "dir"}
#: A generator that is passed to one of these can be a list instead, which a dynamic loop can fill.
_CONSUME_ALL = {"sum", "list", "tuple", "min", "max", "sorted"}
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
    """Rewrite a definition in place, unless it reads its own frame or leaves a `finally` block early."""
    nodes = list(own_nodes(function.body))
    if any(_reads_frame(node) or _leaves_finally(node) for node in nodes):
        return function
    is_generator = any(isinstance(node, _SUSPENDS) for node in nodes)
    body = function.body if is_generator else lower_exits(function.body)
    scope = _Scope(function, body, is_generator)
    function.body = scope.function_body(body, function)
    return function


def _reads_frame(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="locals" | "eval" | "exec")) | ast.Call(func=ast.Name(id="vars"), args=[]):
            return True
    return False


def _leaves_finally(node: ast.AST) -> bool:
    inside = own_nodes(getattr(node, "finalbody", []))
    return any(isinstance(each, (ast.Return, ast.Break, ast.Continue)) for each in inside)


def _bound_names(statements: Sequence[ast.AST]) -> set[str]:
    """The variables that these statements assign or delete."""
    names = set()
    for node in own_nodes(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        else:  # a definition, an `except ... as`, or a capture in a pattern
            name = getattr(node, "name", None) or getattr(node, "rest", None)
            if isinstance(name, str):
                names.add(name)
    return names


def _can_defer(*nodes: ast.AST) -> bool:
    """Whether expressions mean the same inside a lambda."""
    return not any(isinstance(each, (ast.NamedExpr, *_SUSPENDS)) for node in nodes for each in ast.walk(node))


class _Scope(ast.NodeTransformer):
    """Rewrites the body of one function."""

    def __init__(self, function: ast.FunctionDef, body: list[ast.stmt], is_generator: bool) -> None:
        nodes = list(own_nodes(body))
        self._globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self._nonlocals = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        self._arguments = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
        self._self = next((each.arg for each in (*function.args.posonlyargs, *function.args.args)), None)
        self._is_generator = is_generator
        self._serial = itertools.count()

    def function_body(self, body: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
        """The new body. It annotates each local, which leaves it unbound and lets a nested body say `nonlocal`."""
        local = _bound_names(body) - self._globals - self._nonlocals - set(self._arguments)
        head = [f"{name}: 0" for name in sorted(local)] + _declarations(self._globals, self._nonlocals)
        return [*template("\n".join(head), at), *self._block(body)]

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        visited = [self.visit(statement) for statement in statements]
        return [each for result in visited for each in (result if isinstance(result, list) else [result])]

    def _body(self, statements: list[ast.stmt], at: ast.AST, argument: str = "") -> ast.FunctionDef:
        """Make a nested function of some statements."""
        name = f"{BODY}{next(self._serial)}"
        head = _declarations(self._globals, _bound_names(statements) - self._globals)
        definition: ast.FunctionDef = template(f"def {name}({argument}):\n " + "\n ".join([*head, "pass"]), at)[0]
        definition.body += self._block(statements)
        return definition

    def _is_left_to_python(self, node: ast.stmt) -> bool:
        """Whether a statement of a generator yields or exits, which a nested function could not do for it."""
        kinds = (*_SUSPENDS, ast.Return, ast.Break, ast.Continue)
        return self._is_generator and any(isinstance(each, kinds) for each in own_nodes([node]))

    def _expression(self, text: str, at: ast.AST, **parts: ast.AST) -> ast.expr:
        (statement,) = self._statement(text, at, **parts)
        assert isinstance(statement, ast.Expr)
        return statement.value

    def _statement(self, text: str, at: ast.AST, **parts: ast.AST) -> list[ast.stmt]:
        return template(text.replace("@", f"{RUNTIME}."), at, **parts)

    # Statements.

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        if self._is_left_to_python(node):
            return self.generic_visit(node)
        then = self._body(node.body, node)
        otherwise = self._body(node.orelse, node)
        call = self._statement(f"@branch(A, {then.name}, {otherwise.name})", node, A=self._test(node.test))
        return [then, otherwise, *call]

    def visit_While(self, node: ast.While) -> ast.AST | list[ast.stmt]:
        if self._is_left_to_python(node):
            return self.generic_visit(node)
        test = self._body([ast.copy_location(_ReturnTruth(node.test), node)], node)
        body = self._body(node.body, node)
        call = self._statement(f"@while_loop({test.name}, {body.name}, {_break_test(node)})", node)
        return [test, body, *call, *self._block(node.orelse)]

    def visit__ReturnTruth(self, node: _ReturnTruth) -> list[ast.stmt]:
        return self._statement("return A", node, A=self._test(node.value))

    def visit_For(self, node: ast.For) -> ast.AST | list[ast.stmt]:
        if self._is_left_to_python(node):
            return self.generic_visit(node)
        bind_target = template("A = _item_", node, A=node.target)
        body = self._body([*bind_target, *node.body], node, "_item_")
        call = self._statement(f"@for_loop(A, {body.name}, {_break_test(node)})", node, A=self.visit(node.iter))
        return [body, *call, *self._block(node.orelse)]

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        failure = "raise AssertionError(B)" if node.msg else "raise AssertionError"
        return self._block(template(f"if __debug__ and not A: {failure}", node, A=node.test, B=node.msg))

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        if node.exc is not None and _can_defer(node.exc):
            node.exc = self._expression("@describing(lambda: A)", node, A=node.exc)
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        if node.handlers and not self._is_generator:
            (guard,) = self._statement("with @catching(): pass", node)
            assert isinstance(guard, ast.With)
            guard.body = node.body
            node.body = [guard]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return self._block(template("A = B" if node.value else "pass", node, A=node.target, B=node.value))

    def visit_Global(self, node: ast.AST) -> list[ast.stmt]:
        """The declaration has moved to the head of each body."""
        return template("pass", node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return rewrite(node)

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    # Expressions.

    def _test(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_defer(*node.values[1:]):
            return self._joined(node, [self._test(each) for each in node.values])
        return self._expression("@truth(A)", node, A=self.visit(node))

    def _joined(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        """Turn `a and b and c` into `lazy_and(a, lambda: lazy_and(b, lambda: c))`."""
        name = "lazy_and" if isinstance(node.op, ast.And) else "lazy_or"
        rest = values[-1]
        for value in reversed(values[:-1]):
            rest = self._expression(f"@{name}(A, lambda: B)", node, A=value, B=rest)
        return rest

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        can_defer = _can_defer(*node.values[1:])
        self.generic_visit(node)
        return self._joined(node, node.values) if can_defer else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        repeats_list = isinstance(node.op, ast.Mult) and ast.List in (type(node.left), type(node.right))
        self.generic_visit(node)
        return self._expression("@multiplied(A, B)", node, A=node.left, B=node.right) if repeats_list else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return self._expression("@negation(A)", node, A=self._test(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        parts = {"A": self._test(node.test), "B": self.visit(node.body), "C": self.visit(node.orelse)}
        return self._expression("@branch(A, lambda: B, lambda: C)", node, **parts)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_chain = len(node.ops) > 1
        if is_chain and _can_defer(*node.comparators[1:]):
            return self._chain(node)
        self.generic_visit(node)
        text = _COMPARISONS.get(type(node.ops[0]))
        if is_chain or text is None:
            return node
        return self._expression(text, node, A=node.left, B=node.comparators[0])

    def _chain(self, node: ast.Compare) -> ast.expr:
        """Turn `a < b < c` into `(lambda x, y: x < y and y < c)(a, b)`, which evaluates `b` once."""
        left = ast.Name(f"_left{next(self._serial)}_", ast.Load())
        middle = ast.Name(f"_middle{next(self._serial)}_", ast.Load())
        first = ast.Compare(left, node.ops[:1], [middle])
        rest = ast.Compare(middle, node.ops[1:], node.comparators[1:])
        both = ast.fix_missing_locations(ast.copy_location(ast.BoolOp(ast.And(), [first, rest]), node))
        parts = {"A": self.visit(both), "B": self.visit(node.left), "C": self.visit(node.comparators[0])}
        return self._expression(f"(lambda {left.id}, {middle.id}: A)(B, C)", node, **parts)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr != "append":  # `names` looks for that right after its list
            self._note_read(node)
        elif isinstance(node.ctx, ast.Store):
            node.value = self._expression(f"@setting(A, {node.attr!r})", node.value, A=node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.target, ast.Attribute):
            self._note_read(node.target)
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        """A pattern may hold dotted names, which must stay as they are."""
        if node.guard is not None:
            node.guard = self.visit(node.guard)
        node.body = self._block(node.body)
        return node

    def _note_read(self, node: ast.Attribute) -> None:
        node.value = self._expression(f"@reading(A, {node.attr!r})", node.value, A=node.value)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = self._expression("@indexed(A)", node.value, A=node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "super" and not node.args and self._self:
            return self._expression(f"super(__class__, {self._self})", node)
        first = node.args[0] if node.args else None
        if name in _CONSUME_ALL and isinstance(first, ast.GeneratorExp):
            node.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        self.generic_visit(node)
        if name not in _NEED_THEIR_FRAME:
            node.func = self._expression("@callee(A)", node.func, A=node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        """Turn each `for` into a `for_loop`. A comprehension of one trip binds its targets, so they do not leak."""
        if not _can_defer(node) or any(isinstance(each, SCOPES) for each in ast.walk(node.elt)):
            return self.generic_visit(node)
        items = f"_items{next(self._serial)}_"
        body = self._expression(f"{items}.append(A)", node, A=self.visit(node.elt))
        for level in reversed(node.generators):
            for test in reversed(level.ifs):
                body = self._expression("@branch(A, lambda: B, lambda: None)", node, A=self._test(test), B=body)
            parts = {"A": self.visit(level.iter), "B": body, "C": level.target}
            body = self._expression("@for_loop(A, lambda _item_: [B for C in [_item_]], None)", node, **parts)
        return self._expression(f"(lambda {items}: (A, {items})[1])([])", node, A=body)


class _ReturnTruth(ast.stmt):
    """Returns the truth of a loop's test. A real `return` would be rewritten as one of the user's."""

    _fields = ("value",)
    value: ast.expr

    def __init__(self, value: ast.expr) -> None:
        self.value = value


def _break_test(loop: ast.AST) -> str:
    """The source of the `stopped` argument of a loop's call."""
    flag = getattr(loop, "stop_flag", None)
    return f"lambda: {flag}" if flag else "None"


def _declarations(global_names: set[str], nonlocal_names: set[str]) -> list[str]:
    pairs = (("global", global_names), ("nonlocal", nonlocal_names))
    return [f"{word} {', '.join(sorted(names))}" for word, names in pairs if names]
