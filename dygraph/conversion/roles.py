"""How a converted function is compiled for training, and how for inference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from newir.executor.options import CompileOptions
from newir.support.errors import OptionError

Options: TypeAlias = CompileOptions | Mapping[str, Any] | None


class Roles(NamedTuple):
    train: CompileOptions
    infer: CompileOptions

    @staticmethod
    def of(options: Mapping[str, Options] | None, train: Options = None, infer: Options = None) -> Roles:
        given = {"train": train, "infer": infer}
        if options is not None and not isinstance(options, Mapping):
            raise OptionError(f"options must be a dict with the keys train and infer, got {options!r}")
        for role, each in (options or {}).items():
            if role not in given:
                raise OptionError(f"unknown role {role!r} in options; the roles are train, infer")
            if given[role] is not None:
                raise OptionError(f"{role} is given both as an argument and in options")
            given[role] = each
        return Roles(*(_checked(role, each) for role, each in given.items()))


def _checked(role: str, options: Options) -> CompileOptions:
    try:
        return CompileOptions.of(options)
    except OptionError as error:
        raise OptionError(f"{role}: {error}") from None
