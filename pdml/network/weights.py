"""Loading a backbone's weights from the user's file, whole or not at all."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import timm
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook


def create_from_file(create: Callable[..., nn.Module], file: Path, **options: Any) -> nn.Module:
    """Call a timm factory with `file` as its weights, and raise a ValueError unless they all fit.

    timm converts the file's names and resamples position embeddings, which we want. But it loads a
    network without its classifier leniently, and drops the list of mismatches; hooks recover it.
    With `features_only`, timm leaves out parts of the network, so check the whole one first.
    """
    results: list[Any] = []

    def watch(parent: nn.Module, _name: str, _child: nn.Module) -> None:
        hooks.enter_context(
            parent.register_load_state_dict_post_hook(lambda _, keys: results.append(keys))
        )

    # With a source, the Hub would take precedence. With -1 classes, timm drops any classifier.
    overlay = {"file": str(file), "custom_load": False, "source": "", "num_classes": -1}
    with ExitStack() as hooks, register_module_module_registration_hook(watch):
        net = create(pretrained_cfg_overlay=overlay, **options)
    if results and options.get("features_only"):
        return net
    if not results:  # A user's own factory may ignore its arguments.
        results.append(net.load_state_dict(timm.models.load_state_dict(str(file)), strict=False))
    classifiers = getattr(net, "pretrained_cfg", {}).get("classifier") or ()
    classifiers = [classifiers] if isinstance(classifiers, str) else classifiers
    heads = {"AuxLogits", *(name.split(".")[0] for name in classifiers)}
    missing, unexpected = results[-1]
    if missing:
        raise ValueError(f"it lacks {len(missing)} tensors, such as {missing[0]}")
    if extra := [key for key in unexpected if key.split(".")[0] not in heads]:
        raise ValueError(f"it has {len(extra)} tensors too many, such as {extra[0]}")
    return net
