"""The public names, as lines of `public_names.txt`. `python -m tests.api.public_names` adds the new ones.

A line is a name and, if that can be called, its parameters. A default that is no plain literal is written `...`.
"""

import enum
import importlib
import inspect
import typing
from pathlib import Path

import newir

LIST = Path(__file__).with_suffix(".txt")
MODULES = """batch debug device distributed extend inference jit linalg nn nn.functional nn.initializer nn.utils
    optimizer optimizer.lr regularizer static tensor
    amp as_paddle autograd device.cuda fft geometric io metric pictures signal utils
    vision.datasets vision.models vision.ops vision.transforms"""


def _is_ours(thing):
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "newir"


def _exports():
    found = {f"newir.{name}": getattr(newir, name) for name in (*newir.__all__, *newir._HOMES)}
    for module in (importlib.import_module(f"newir.{name}") for name in MODULES.split()):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return found


def current():
    """Each export, and the members of each class, but for those that it inherits from another export."""
    found = _exports()
    classes = {each: name for name, each in reversed(found.items()) if isinstance(each, type)}
    for cls, name in classes.items():
        owners = [each for each in cls.__mro__ if _is_ours(each) and (each is cls or each not in classes)]
        members = {member for owner in owners for member in vars(owner) if not member.startswith("_")}
        found |= {f"{name}.{member}": getattr(cls, member) for member in members}
    return found


def resolve(name):
    found = newir
    for part in name.split(".")[1:]:
        found = getattr(found, part)
    return found


def parameters(thing):
    """As written in a line. None for what has none of its own."""
    if not (callable(thing) and _is_ours(thing)) or typing.get_origin(thing):  # an annotation is never called
        return None
    if isinstance(thing, type) and issubclass(thing, (enum.Enum, BaseException)):
        return None
    found = []
    for each in inspect.signature(thing).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(item.startswith("*") for item in found):
            found.append("*")
        is_literal = type(each.default) in (type(None), bool, int, float, str)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_literal else "=..."
        found.append({each.VAR_POSITIONAL: "*args", each.VAR_KEYWORD: "**kwargs"}.get(each.kind, each.name + default))
    return found


def _split(items):
    """The positional parameters, and the others."""
    end = next((index for index, item in enumerate(items) if item.startswith("*")), len(items))
    return items[:end], [item for item in items[end:] if item != "*"]


def serves(now, promised):
    """Whether every call that was valid still is, and means the same."""
    (positional, others), (old_positional, old_others) = _split(now), _split(promised)

    def is_same(new, old):
        return old in (new, new.partition("=")[0])  # a required parameter may have gained a default

    keeps_order = len(positional) >= len(old_positional) and all(map(is_same, positional, old_positional))
    keeps_others = all(any(is_same(new, old) for new in positional + others) for old in old_others)
    needs_no_more = all("=" in new or new.startswith("*") or new in promised for new in now)
    takes_args_as_before = "*args" not in old_others or len(positional) == len(old_positional)
    return keeps_order and keeps_others and needs_no_more and takes_args_as_before


def stored():
    pairs = (line.partition("(") for line in LIST.read_text(encoding="utf-8").splitlines())
    return {name: [*filter(None, rest[:-1].split(", "))] if rest else None for name, _, rest in pairs}


def main():
    """No line is dropped, and none is changed unless the change is compatible."""
    names = stored()
    for name, thing in current().items():
        now = parameters(thing)
        if names.get(name) is None or (now is not None and serves(now, names[name])):
            names[name] = now
    lines = [name if items is None else f"{name}({', '.join(items)})" for name, items in sorted(names.items())]
    LIST.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
