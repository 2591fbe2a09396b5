"""Layers that hold others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from newir.dygraph import Parameter
from newir.nn.layer import Layer
from newir.support.errors import require

__all__ = ["LayerDict", "LayerList", "ParameterList", "Sequential"]


class _Sublayers(Layer):
    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._sub_layers.values()))


class Sequential(_Sublayers):
    """Runs its layers in turn. Each is a layer, or a pair of a name and a layer."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for position, layer in enumerate(layers):
            is_named = isinstance(layer, (list, tuple)) and len(layer) == 2 and isinstance(layer[0], str)
            require(is_named or isinstance(layer, Layer), f"Sequential takes layers, got a {type(layer).__name__}")
            self.add_sublayer(*(layer if is_named else (str(position), layer)))

    def _name_at(self, key: int | str) -> str:
        return key if isinstance(key, str) else list(self._sub_layers)[key]

    def __getitem__(self, key: int | str | slice) -> Any:
        return Sequential(*list(self)[key]) if isinstance(key, slice) else self._sub_layers[self._name_at(key)]

    def __setitem__(self, key: int | str, layer: Layer) -> None:
        self.add_sublayer(self._name_at(key), layer)

    def __delitem__(self, key: int | str) -> None:
        del self._sub_layers[self._name_at(key)]

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class LayerList(_Sublayers):
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def _replace(self, layers: list[Layer]) -> None:
        self._sub_layers.clear()
        self.extend(layers)

    def __getitem__(self, index: int | slice) -> Any:
        return LayerList(list(self)[index]) if isinstance(index, slice) else list(self)[index]

    def __setitem__(self, index: int, sublayer: Layer) -> None:
        self.add_sublayer(list(self._sub_layers)[index], sublayer)

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self)
        del layers[index]
        self._replace(layers)

    def append(self, sublayer: Layer) -> LayerList:
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> LayerList:
        for sublayer in list(sublayers):
            self.append(sublayer)
        return self

    def insert(self, index: int, sublayer: Layer) -> None:
        layers = list(self)
        layers.insert(index, sublayer)
        self._replace(layers)


class LayerDict(_Sublayers):
    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(() if sublayers is None else sublayers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sub_layers)

    def __contains__(self, key: str) -> bool:
        return key in self._sub_layers

    def __getitem__(self, key: str) -> Any:
        return self._sub_layers[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._sub_layers[key]

    def pop(self, key: str) -> Any:
        return self._sub_layers.pop(key)

    def clear(self) -> None:
        self._sub_layers.clear()

    def keys(self) -> Iterable[str]:
        return self._sub_layers.keys()

    def values(self) -> Iterable[Any]:
        return self._sub_layers.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._sub_layers.items()

    def update(self, sublayers: Any) -> None:
        for key, sublayer in sublayers.items() if isinstance(sublayers, (Mapping, LayerDict)) else sublayers:
            self[key] = sublayer


class ParameterList(Layer):
    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._parameters.values()))

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]

    def __setitem__(self, index: int, parameter: Parameter) -> None:
        self.add_parameter(list(self._parameters)[index], parameter)

    def append(self, parameter: Parameter) -> ParameterList:
        self.add_parameter(str(len(self)), parameter)
        return self
