"""Keeps, saves and loads a micro-batch's inputs, with the random state that they ran under.

A saved file is what `torch.save` writes for the batch alone, so `torch.load` returns the batch.
That file is a zip archive, and the random state is one more member of it, which torch passes over.
"""

import io
import itertools
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_RANDOM_STATE_MEMBER = "gradclip_random_state"


RandomState: TypeAlias = dict[str, Tensor]


def get_random_state() -> RandomState:
    """Returns the state of torch's random number generators. It does not wait for a GPU."""
    state = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


class InputsCopy:
    """A copy of a batch."""

    def __init__(self, inputs: object) -> None:
        if isinstance(inputs, Mapping):  # As a dict, a tokenizer's batch loads without its library.
            inputs = dict(inputs)
        self.inputs = tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), inputs)
        tensors = [leaf for leaf in tree_leaves(self.inputs) if isinstance(leaf, Tensor)]
        self.bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def save_inputs(copies: list[InputsCopy], random_state: RandomState | None, path: Path) -> None:
    """Writes the inputs of a micro-batch's calls, whole or not at all, and never over a file."""
    inputs = [copy.inputs for copy in copies]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            batch = inputs[0] if len(inputs) == 1 else inputs
            torch.save(tree_map_only(Tensor, Tensor.cpu, batch), file)
        if random_state is not None:
            member = io.BytesIO()
            torch.save(random_state, member)
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(_random_state_member(archive), member.getvalue())
        numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        draft.rename(next(each for each in itertools.chain([path], numbered) if not each.exists()))
    finally:
        draft.unlink(missing_ok=True)


def _random_state_member(archive: zipfile.ZipFile) -> str:
    """torch requires all members of its archives to lie in one folder."""
    folder = archive.namelist()[0].partition("/")[0]
    return f"{folder}/{_RANDOM_STATE_MEMBER}"


def load_inputs(path: str | os.PathLike[str], **options: Any) -> Any:
    """Loads a batch that ``save_inputs=`` has saved, and restores the random state that it had.

    Dropout and other random draws then repeat, so the batch reproduces its step on the same
    weights. This sets the state of torch's generators for the CPU and for the current GPU. A file
    from release 0.2 or earlier has no random state, and the generators are then left alone.

    Args:
        path: The saved file.
        **options: Keywords of `torch.load`, such as ``map_location``.

    Returns:
        The batch, as `torch.load` returns it.

    Example:
        >>> import tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> model = torch.nn.Linear(3, 1)
        >>> clipper = gradclip.Clipper(model, trace=True, save_inputs=folder.name)
        >>> for size in [1.0, 1000.0, 1.0]:
        ...     model(torch.full((3,), size)).backward()
        >>> report = clipper.clip()
        >>> gradclip.load_inputs(f"{folder.name}/step1-rank0-micro_batch1.pt")
        tensor([1000., 1000., 1000.])
        >>> folder.cleanup()
    """
    batch = torch.load(path, **options)
    with zipfile.ZipFile(path) as archive:
        member = _random_state_member(archive)
        if member not in archive.namelist():
            return batch
        random_state = torch.load(io.BytesIO(archive.read(member)), weights_only=True)
    torch.set_rng_state(random_state["cpu"])
    if "cuda" in random_state and torch.cuda.is_available():
        torch.cuda.set_rng_state(random_state["cuda"])
    return batch
