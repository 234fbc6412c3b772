from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own cache and working folder, and no settings of the developer's."""
    monkeypatch.setenv("CRASHFREQ_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CRASHFREQ_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_data():
    folder = REPOSITORY.parent / "shared" / "data"
    if not (folder / "answers.json").exists():
        pytest.skip("the real networks are not distributed, and ../shared/data is absent")
    return folder
