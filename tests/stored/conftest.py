import pytest


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    """The stored results were computed in float32, and are held to its rounding."""
    monkeypatch.setenv("PDML_FLOAT32", "1")
