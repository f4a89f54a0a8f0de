import pytest


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    (folder / "index.html").write_text("A")
    return folder
