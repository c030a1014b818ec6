import pytest


@pytest.fixture(params=["1", "0"], ids=["casekit's kernels", "PyTorch's kernels"])
def either_kernels(request, monkeypatch):
    """A GPU always takes PyTorch's, so both must be held to the reference."""
    monkeypatch.setenv("CASEKIT_CPU_KERNELS", request.param)
