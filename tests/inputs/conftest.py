import pytest

from mahalcli.inputs.tables import lines


@pytest.fixture(params=[2**22, 200])
def block_size(request, monkeypatch):
    monkeypatch.setattr(lines.line_blocks, "__defaults__", (request.param, 0))
