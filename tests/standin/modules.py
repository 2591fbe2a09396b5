"""Put the modules and the array's methods together, from the names in the snapshot."""

import functools
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np

from tests.standin import cuda, functions, indexing
from tests.standin.arrays import ndarray, view
from tests.standin.snapshot import SNAPSHOT, binder
from tests.standin.ufuncs import ufunc

MODULES = {}
_OWN = functions.OWN | cuda.OWN | {"ndarray": ndarray, "ufunc": ufunc, "errstate": functions.errstate}
_OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "floordiv": "floor_divide"}
_OPERATORS |= {"mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_OPERATORS |= {"lshift": "left_shift", "rshift": "right_shift", "divmod": "divmod", "matmul": "matmul"}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_COMPARISONS |= {"ge": "greater_equal"}


def _module(name):
    def missing(attribute):
        raise AttributeError(f"CuPy has no {name}.{attribute}, or it is not yet in tests/standin/cupy.txt")

    if name not in MODULES:
        MODULES[name] = module = ModuleType(name)
        module.__getattr__, module.__spec__, module.__path__ = missing, ModuleSpec(name, None), []
        parent, _, last = name.rpartition(".")
        if parent:
            setattr(_module(parent), last, module)
    return MODULES[name]


def _checked(function, bind):
    def call(*args, **kwargs):
        bind(*args, **kwargs)
        return function(*args, **kwargs)

    return call


def _made(name, description):
    last, inner = name.rpartition(".")[2], name.partition(".")[2]
    if "->" in description:
        return ufunc(last, description)
    if not description:
        return _OWN[last] if last in _OWN else functions.numpy_function(inner)
    if last in _OWN:
        return _checked(_OWN[last], binder(name))
    return functions.through_numpy(last, functions.numpy_function(inner), binder(name))


def _part(name):
    def get(self):
        if name == "imag" and self.dtype.kind != "c":
            return cupy.zeros_like(self)
        return view(self, getattr(self._data, name))

    return property(get, lambda self, value: indexing.setitem(get(self), ..., value))


def _numpy_ufunc(self, function, method, *inputs, **kwargs):
    """How `np.float32(2) * array` and `np.exp(array)` reach CuPy."""
    if function.__name__ in _COMPARISONS.values():
        inputs = [each.item() if isinstance(each, np.ndarray) and not each.ndim else each for each in inputs]
    kwargs |= {"out": kwargs["out"][0]} if "out" in kwargs else {}
    return getattr(getattr(cupy, function.__name__), method)(*inputs, **kwargs)


def _numpy_function(self, function, types, args, kwargs):
    found = functools.reduce(getattr, [*function.__module__.split(".")[1:], function.__name__], cupy)
    return NotImplemented if found is function else found(*args, **kwargs)


def _add_operators():
    def define(operator, function):
        setattr(ndarray, f"__{operator}__", function)

    for operator, name in (_OPERATORS | _COMPARISONS).items():
        function = getattr(cupy, name)
        define(operator, lambda x, y, function=function: function(x, y))
        if operator in _OPERATORS:
            define(f"r{operator}", lambda x, y, function=function: function(y, x))
            define(f"i{operator}", lambda x, y, function=function: function(x, y, out=x))
    for operator, name in {"neg": "negative", "abs": "absolute", "invert": "invert"}.items():
        define(operator, lambda x, function=getattr(cupy, name): function(x))  # noqa: B008
    define("getitem", indexing.getitem)
    define("setitem", indexing.setitem)
    define("array_ufunc", _numpy_ufunc)
    define("array_function", _numpy_function)


cupy = _module("cupy")
cupy.__version__ = "14.2.0"
for _name, _description in SNAPSHOT.items():
    _owner, _, _last = _name.rpartition(".")
    setattr(ndarray if _owner == "cupy.ndarray" else _module(_owner), _last, _made(_name, _description))
# Real CuPy cannot describe these without cuBLAS itself, which is too large to install for that.
vars(_module("cupy.cuda.cublas")).update(gemmStridedBatchedEx=cuda.gemmStridedBatchedEx)
ndarray.real, ndarray.imag = _part("real"), _part("imag")
ndarray.device = property(lambda self: cuda.Device(self._card))
_add_operators()
