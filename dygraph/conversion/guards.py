"""Compile what a conversion depended on into one function, which checks it and collects the tensors.

Objects are compared by structure and tensors by type, so a parameter that was replaced needs no new program.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from newir.dygraph import Tensor
from newir.dygraph.conversion.heap import Heap, Route
from newir.dygraph.conversion.names import Names
from newir.ir.types import Shape

_ROOTS = ("args", "kwargs", "function")


class Guards(Heap):
    """
    names:    those of an earlier walk from the same roots.
    declared: shapes to accept in place of the tensors' own, by id.
    ignored:  entries that do not matter, by the id of their dict and their name.
    extended: the ids of the lists that were only appended to.
    """

    def __init__(
        self,
        roots: Sequence[Any],
        names: Names,
        declared: Mapping[int, Shape],
        ignored: Collection[tuple[int, str]],
        extended: Collection[int],
    ) -> None:
        self._declared, self._ignored, self._extended = declared, ignored, extended
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        #: What each line looks at.
        self.paths: list[str] = []
        #: The lists whose contents are not checked, by id.
        self.logs: dict[int, Route] = {}
        super().__init__([(Route(name, name), root) for name, root in zip(_ROOTS, roots)], names)

    def _add(self, route: Route, text: str, constants: Sequence[Any]) -> None:
        """No text of the user's enters the source: names and values are constants."""
        names = [f"k{len(self._constants) + index}" for index in range(len(constants))]
        self._constants.update(zip(names, constants))
        self._lines.append(text.format(route.variable, *names))
        self.paths.append(route.path)

    def expect(self, route: Route, fact: str, *constants: Any) -> None:
        self._add(route, f"if not ({fact}): return {len(self._lines)}", constants)

    def follow(self, route: Route, access: str, label: str, *constants: Any) -> Route:
        found = Route(f"v{len(self._lines)}", route.path + label)
        self._add(route._replace(path=found.path), f"{found.variable} = {access}", constants)
        return found

    def entry(self, route: Route, space: Any, name: str, value: Any) -> None:
        if id(value) in self._extended and name not in self.names.used and not self.names.reflection:
            self.expect(route, "type({0}) is list")
            self.logs[id(value)] = route
        else:
            super().entry(route, space, name, value)

    def is_ignored(self, space: Any, name: str) -> bool:
        return (id(space), name) in self._ignored

    def tensor(self, route: Route, tensor: Tensor) -> None:
        array, data = tensor._data, self.follow(route, "{0}._data", "")
        self.expect(route, "{0}._stop is {1}", tensor._stop)
        self.expect(data, "type({0}) is {1}", type(array))
        if not hasattr(array, "dtype"):  # left over from another conversion, and an error if it is used
            return
        if (shape := self._declared.get(id(tensor))) is None:
            self.expect(data, "{0}.shape == {1} and {0}.dtype == {2}", array.shape, array.dtype)
        else:
            sizes = "".join(f" and {{0}}.shape[{axis}] == {dim}" for axis, dim in enumerate(shape) if dim is not None)
            self.expect(data, f"{{0}}.dtype == {{1}} and {{0}}.ndim == {len(shape)}{sizes}", array.dtype)
        if type(array).__module__ != "numpy":
            self.expect(data, "{0}.device == {1}", array.device)

    def compile(self, wanted: Sequence[Any], are_tensors_apart: bool, are_holders_apart: bool) -> Callable[..., Any]:
        """A function of the roots. It gives the objects that now stand where `wanted` stood, or the failing line.

        Where some are changed, objects that were distinct must still be: the change would reach the other too.
        """
        objects = self.objects.values()
        apart = [route.variable for route, each in objects if isinstance(each, Tensor) and are_tensors_apart]
        apart += [route.variable for route, each in objects if id(each) in self.holders and are_holders_apart]
        if len(apart) > 1:
            self.expect(
                Route(path="which objects are the same"), f"len(set(map(id, [{', '.join(apart)}]))) == {len(apart)}"
            )
        routes = self.logs | {key: route for key, (route, _) in self.objects.items()}
        found = [(routes.get(id(each)) or self.follow(Route(), "{1}", "", each)).variable for each in wanted]
        body = "".join(f"\n  {line}" for line in [*self._lines, f"return [{', '.join(found)}]"])
        failed = "except (KeyError, ValueError) as error:\n  return error.__traceback__.tb_lineno - 3"
        exec(compile(f"def check({', '.join(_ROOTS)}):\n try:{body}\n {failed}", "<guards>", "exec"), self._constants)
        check: Callable[..., Any] = self._constants.pop("check")
        return check
