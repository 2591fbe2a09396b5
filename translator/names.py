"""Check the names that a user gives for a model's variables."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from newir.support.errors import OptionError


def require_known(names: Iterable[str], known: Collection[str], nested: Iterable[str] = ()) -> None:
    """`nested` has the variables of loops and branches, which have no one value."""
    if problems := [name for name in names if name not in known]:
        inside = set(nested)
        raise OptionError("\n".join(_problem(name, known, inside) for name in problems))


def _problem(name: str, known: Collection[str], nested: Collection[str]) -> str:
    from difflib import get_close_matches

    if name in nested:
        return f"the variable {name!r} exists only inside a loop or a branch; name one that it hands out"
    near = [*sorted(each for each in known if name and each.startswith(f"{name}.")), *get_close_matches(name, known)]
    listed = " or ".join(map(repr, list(dict.fromkeys(near))[:3]))
    advice = f"did you mean {listed}?" if near else "`newir dump` shows those it does"
    return f"the model computes no variable {name!r}; {advice}"
