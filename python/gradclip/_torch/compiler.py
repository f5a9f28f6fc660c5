"""Keeps torch.compile out of functions that it cannot trace."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def never_traced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes each call a graph break.

    Decorating with `torch.compiler.disable` would do the same, but it imports the compiler, which
    takes seconds.
    """

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if is_dynamo_compiling():
            result: _Result = torch.compiler.disable(function)(*args, **kwargs)
            return result
        return function(*args, **kwargs)

    return call
