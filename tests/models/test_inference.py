import torch

from pdml.models.inference import pooled_features
from pdml.runtime import Runtime
from tests.support import random_network


def test_features_are_computed_once_for_each_content_and_backbone(birds, tmp_path):
    backbone, seen = random_network(1, "native").backbone, []
    backbone.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    first = pooled_features(backbone, birds[:5], Runtime(), tmp_path)
    again = pooled_features(backbone, birds[:7][::-1], Runtime(), tmp_path)
    assert len(seen) == 7
    assert torch.equal(again.flip(0)[:5], first)

    next(backbone.parameters()).add_(0.1)
    assert not torch.equal(pooled_features(backbone, birds[:5], Runtime(), tmp_path), first)
