"""A model as its files hold it, whatever the format of its graph. Each format has a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Protocol, TypeAlias

from newir.ir.core import Program, TensorSpec
from newir.ir.types import Shape, TensorType
from newir.support.errors import OptionError, TranslationError
from newir.translator.files.params import StoredTensor

if TYPE_CHECKING:
    from newir.translator.legacy.program import LegacyProgram

#: The inferred type of each new input, or None where the declared one must do.
InputTypes: TypeAlias = Mapping[str, TensorType | None]


class Graph(Protocol):
    @property
    def writer(self) -> str: ...
    @property
    def stored(self) -> Mapping[str, object]: ...
    def with_shapes(self, shapes: Mapping[str, Shape]) -> Graph: ...


@dataclass(frozen=True)
class SavedModel(ABC):
    """It is cut before it is translated, so what is cut away may be unsupported."""

    name: str
    graph: Graph
    parameters: dict[str, StoredTensor]
    #: What the graph is, in a message.
    form: ClassVar[str]

    @property
    @abstractmethod
    def inputs(self) -> list[TensorSpec]:
        """As declared, so known even where the ops are unsupported."""

    @property
    @abstractmethod
    def outputs(self) -> list[TensorSpec]:
        """As declared, which may be wrong."""

    @property
    @abstractmethod
    def op_counts(self) -> Counter[str]: ...

    @property
    @abstractmethod
    def unsupported_ops(self) -> dict[str, int]: ...

    @abstractmethod
    def to_ir(self) -> Program: ...

    @abstractmethod
    def _pruned(self, outputs: Sequence[str]) -> Graph: ...

    @abstractmethod
    def _fed(self, types: InputTypes) -> Graph:
        """With these variables as its first inputs. The ops that computed them are left for pruning."""

    @property
    def legacy(self) -> LegacyProgram | None:
        """Paddle 3's JSON has no legacy form, and nor has IR text."""
        return None

    @property
    def bfloat16_inputs(self) -> set[str]:
        """The names of those that the file declares so. They are float32 in `inputs`."""
        return set()

    @property
    def parameter_types(self) -> dict[str, TensorType]:
        return {name: tensor.type for name, tensor in self.parameters.items()}

    def with_shapes(self, shapes: Mapping[str, Shape]) -> SavedModel:
        return replace(self, graph=self.graph.with_shapes(shapes))

    def with_outputs(self, names: Sequence[str]) -> SavedModel:
        """Only what these variables need."""
        graph = self._pruned(names)
        return replace(self, graph=graph, parameters={name: self.parameters[name] for name in graph.stored})

    def with_inputs(self, names: Sequence[str]) -> SavedModel:
        """These come first. The model's own inputs follow, if the outputs still need them."""
        fed = replace(self, graph=self._fed({name: self._inferred(name) for name in names}))
        cut = fed.with_outputs([spec.name for spec in self.outputs])
        needed = [spec.name for spec in cut.inputs]
        if unused := " or ".join(repr(name) for name in dict.fromkeys(names) if name not in needed):
            raise OptionError(f"no output depends on {unused} once the model is cut, so it cannot be an input")
        return cut

    def _inferred(self, name: str) -> TensorType | None:
        """Real files declare wrong shapes, so the declaration is a last resort."""
        head = self.with_outputs([name])
        try:
            (spec,) = head.to_ir().outputs
        except TranslationError:
            return None
        return None if spec.dtype is None or spec.shape is None else TensorType(spec.dtype, spec.shape)
