"""What a user's factory may return: one case or several, in a few shapes each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from .functions import as_module
from .subject import Cases, Inputs, Subject


def subject_of(made: Any, factory: str, *, has_script: bool) -> Subject:
    if has_script and callable(made):
        made = (made, ())
    listed = (
        list(made.values() if isinstance(made, Mapping) else made) if _is_many(made) else [made]
    )
    if not (listed and all(map(_is_case, listed))):
        raise TypeError(
            f"{factory} must return (module, inputs), (function, args, kwargs) or a list of "
            f"those, not {type(made).__name__}"
        )
    members = list({id(case[0]): case[0] for case in listed}.values())
    examples = [_inputs(*case[1:]) for case in listed]
    module: nn.Module = as_module(members[0])
    if len(members) > 1:
        module, places = Cases(map(as_module, members)), list(map(id, members))
        pairs = zip(examples, listed, strict=True)
        examples = [replace(each, member=places.index(id(case[0]))) for each, case in pairs]
    sizes = [len(tensor) for tensor in examples[0].tensors().values() if tensor.dim()]
    return Subject(module, examples[0], sizes[0] if sizes else 1, more_inputs=tuple(examples[1:]))


def _is_case(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) in (2, 3) and callable(value[0])


def _is_many(made: Any) -> bool:
    return isinstance(made, tuple | list | Mapping | Iterator) and not _is_case(made)


def _inputs(args: Any, kwargs: Mapping[str, Any] | None = None) -> Inputs:
    inputs = Inputs.of(args)
    return replace(inputs, kwargs={**inputs.kwargs, **(kwargs or {})})
