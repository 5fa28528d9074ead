import pytest

from zpdrl.adapters.data import rows


@pytest.fixture(params=[3, 4096], ids=["small-pieces", "large-pieces"])
def any_piece_size(request, monkeypatch):
    """With three rows a piece, every kind of episode end also falls on the border of a piece."""
    monkeypatch.setattr(rows, "_PIECE_ROWS", request.param)
