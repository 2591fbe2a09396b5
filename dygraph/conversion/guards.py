"""Compile what a conversion depended on into one function, which checks it and collects the tensors.

Objects are compared by structure and tensors by type, so a parameter that was replaced needs no new program.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from newir.dygraph import Tensor
from newir.dygraph.conversion.heap import LAYER_BOOKKEEPING, Heap, Route
from newir.dygraph.conversion.snapshot import Snapshot
from newir.ir.types import Shape

_ROOTS = ("args", "kwargs", "function")
#: Takes the roots. Gives the objects that were asked for, or the number of the line whose check failed.
Check: TypeAlias = Callable[[tuple[object, ...], dict[str, object], object], list[object] | int]

#: A line also fails by raising, if the entry or the cell that it follows is gone. The first is the source's third.
_SOURCE = """\
def check(args, kwargs, function):
    try:
        {lines}
        return [{variables}]
    except (KeyError, ValueError) as error:
        return error.__traceback__.tb_lineno - 3
"""


class Guards(Heap):
    """Walks the heap again, as the snapshot did, and writes a line of Python for each step.

    declared: shapes to accept in place of the tensors' own, by id.
    ignored:  the names of the entries that do not matter, by the id of their dict.
    extended: the ids of the lists that were only appended to.
    """

    def __init__(
        self,
        roots: Sequence[object],
        snapshot: Snapshot,
        declared: Mapping[int, Shape],
        ignored: Mapping[int, Collection[str]],
        extended: Collection[int],
    ) -> None:
        self._all_names = snapshot.names
        self._declared = declared
        self._ignored = ignored
        self._extended = extended
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        #: What each line looks at.
        self.paths: list[str] = []
        #: The lists whose contents are not checked, by id.
        self.logs: dict[int, Route] = {}
        super().__init__([(Route(name, name), root) for name, root in zip(_ROOTS, roots)])
        for report in snapshot.reports:
            report(self)
        self._expect_no_new_names()

    def _add(self, route: Route, text: str, constants: Sequence[object]) -> None:
        """Add a line to the source. None of the user's text enters it, since names and values are constants."""
        names = [f"k{len(self._constants) + index}" for index in range(len(constants))]
        self._constants.update(zip(names, constants))
        self._lines.append(text.format(route.variable, *names))
        self.paths.append(route.path)

    def expect(self, route: Route, fact: str, *constants: object) -> None:
        self._add(route, f"if not ({fact}): return {len(self._lines)}", constants)

    def follow(self, route: Route, access: str, label: str, *constants: object) -> Route:
        found = Route(f"v{len(self._lines)}", route.path + label)
        self._add(route._replace(path=found.path), f"{found.variable} = {access}", constants)
        return found

    def entry(self, route: Route, owner: object, name: str, value: object) -> None:
        if id(value) in self._extended and name not in self._all_names.used and not self._all_names.reflection:
            self.expect(route, "type({0}) is list")
            self.logs[id(value)] = route
        else:
            super().entry(route, owner, name, value)

    def is_ignored(self, entries: Mapping[str, object], name: str) -> bool:
        return name in self._ignored.get(id(entries), ())

    def tensor(self, route: Route, tensor: Tensor) -> None:
        array = tensor._data
        data = self.follow(route, "{0}._data", "")
        self.expect(route, "{0}._stop is {1}", tensor._stop)
        self.expect(data, "type({0}) is {1}", type(array))
        if not hasattr(array, "dtype"):  # left over from another conversion, and an error if it is used
            return
        shape = self._declared.get(id(tensor))
        if shape is None:
            self.expect(data, "{0}.shape == {1} and {0}.dtype == {2}", array.shape, array.dtype)
        else:
            sizes = "".join(f" and {{0}}.shape[{axis}] == {dim}" for axis, dim in enumerate(shape) if dim is not None)
            self.expect(data, f"{{0}}.dtype == {{1}} and {{0}}.ndim == {len(shape)}{sizes}", array.dtype)
        if type(array).__module__ != "numpy":
            self.expect(data, "{0}.device == {1}", array.device)

    def _expect_no_new_names(self) -> None:
        """Check that each name that was not found is still absent, such as a global that would hide a builtin."""
        for namespace in self.globals.values():
            absent = namespace.visited - namespace.entries.keys() - set(self._ignored.get(id(namespace.entries), ()))
            self.expect(namespace.route, "{0}.keys().isdisjoint({1})", frozenset(absent))
        named = frozenset(self.names.loads | self.names.stores)
        for namespaces in self.namespaces.values():
            for namespace in namespaces:
                known = LAYER_BOOKKEEPING.union(namespace.entries, self._ignored.get(id(namespace.entries), ()))
                if id(namespace.entries) in self.exposed or (self.names.reflection and not namespace.is_code):
                    self.expect(namespace.route, "{1}.issuperset({0})", known)
                elif self.names.reflection and id(namespace.entries) not in self.globals:  # copying adds to a class
                    self.expect(namespace.route, "{1}.issuperset({0})", known | {"__slotnames__"})
                else:
                    fact = "{1}.issuperset({0}) or {2}.isdisjoint({0}.keys() - {1})"
                    self.expect(namespace.route, fact, known, named)

    def compile(self, wanted: Sequence[object], are_tensors_distinct: bool, are_mutables_distinct: bool) -> Check:
        """Make the check, which gives the objects that now stand where `wanted` stood.

        If the call changes tensors or mutable objects, those that were distinct must still be. Otherwise a change to
        one would reach the other too.
        """
        objects = self.objects.values()
        apart = [route.variable for route, each in objects if are_tensors_distinct and issubclass(type(each), Tensor)]
        apart += [route.variable for route, each in objects if are_mutables_distinct and id(each) in self.mutables]
        if len(apart) > 1:
            fact = f"len(set(map(id, [{', '.join(apart)}]))) == {len(apart)}"
            self.expect(Route(path="which objects are the same"), fact)
        routes = self.logs | {key: route for key, (route, _) in self.objects.items()}
        variables = []
        for each in wanted:
            route = routes.get(id(each)) or self.follow(Route(), "{1}", "", each)  # or else it is a constant
            variables.append(route.variable)
        source = _SOURCE.format(lines="\n        ".join(self._lines), variables=", ".join(variables))
        exec(compile(source, "<guards>", "exec"), self._constants)
        check: Check = self._constants.pop("check")
        return check
