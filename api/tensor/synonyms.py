"""Paddle 3's second names for functions and element types, and its constants."""

import math as _math

from newir.tensor import creation, dtypes, logic, manipulation, math, random, search

__all__ = [
    "argwhere", "as_tensor", "cat", "clamp", "concatenate", "div", "double", "e", "eq", "ge", "greater", "gt", "half",
    "inf", "le", "less", "lt", "manual_seed", "mul", "nan", "ne", "negative", "newaxis", "permute", "pi", "sub",
]  # fmt: skip

argwhere = search.nonzero
as_tensor = creation.to_tensor
cat = concatenate = manipulation.concat
clamp = math.clip
manual_seed = random.seed
permute = manipulation.transpose

div = math.true_divide
mul = math.multiply
negative = math.neg
sub = math.subtract

eq = logic.equal
ne = logic.not_equal
ge = logic.greater_equal
gt = greater = logic.greater_than
le = logic.less_equal
lt = less = logic.less_than

half = dtypes.float16
double = dtypes.float64

e = _math.e
inf = _math.inf
nan = _math.nan
pi = _math.pi
newaxis = None
