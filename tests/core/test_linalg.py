import torch

from pdml.core.linalg import inner
from tests.support import assert_same_with_gradients


def test_a_large_product_is_still_a_matrix_product(monkeypatch):
    monkeypatch.setattr("pdml.core.linalg._HAS_AVX512", True)
    a, b = torch.randn(3, 50, 128, requires_grad=True), torch.randn(1000, 128, requires_grad=True)
    assert_same_with_gradients(inner(a, b), a @ b.T, [a, b], atol=1e-3, rtol=1e-4)
