import pytest


@pytest.fixture
def kept(namespace_env, settings, tmp_path):
    """The archive's folder, which every command of the test is told of."""
    namespace_env["FRAUDLINE_ARCHIVE"] = str(folder := tmp_path / "archive")
    return folder
