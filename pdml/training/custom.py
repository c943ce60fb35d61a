"""A loss that params.yaml names by its import path, such as `custom.pull.Pull`."""

import inspect
import pkgutil
from typing import Any

from torch import Tensor, nn

from pdml.core.errors import PdmlError


class CustomLoss(nn.Module):
    """Built and called as in pytorch-metric-learning: on embeddings (B, M) and labels (B,)."""

    def __init__(self, path: str, arguments: dict[str, Any], classes: int, size: int) -> None:
        super().__init__()
        try:
            kind: Any = pkgutil.resolve_name(path)
        except (AttributeError, ImportError) as error:
            raise PdmlError(f"loss.base: cannot import {path} ({error})") from error
        if not isinstance(kind, type):
            raise PdmlError(f"loss.base: {path} is not a class")
        sizes = {"num_classes": classes, "embedding_size": size}
        taken = {name: value for name, value in sizes.items() if _takes(kind, name)}
        try:
            self.path, self.loss = path, kind(**taken | arguments)
        except TypeError as error:
            raise PdmlError(f"loss.arguments do not suit {path}: {error}") from error

    def forward(self, embeddings: Tensor, labels: Tensor, proxies: Tensor) -> Tensor:
        value = self.loss(embeddings, labels)
        if not isinstance(value, Tensor) or value.ndim:
            raise PdmlError(f"loss.base: {self.path} must return one number, as a tensor")
        return value


def _takes(kind: type, name: str) -> bool:
    """Whether the class has this argument, or passes `**kwargs` to a parent that has it."""
    for each in kind.__mro__:
        if "__init__" in vars(each):
            spec = inspect.getfullargspec(vars(each)["__init__"])
            if name in spec.args + spec.kwonlyargs or not spec.varkw:
                return name in spec.args + spec.kwonlyargs
    return False
