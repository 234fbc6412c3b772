from pathlib import Path

import jinja2
import pytest

REPOSITORY = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def compiled_words(tmp_path_factory):
    """Compiling the sentences would otherwise take half a second in every test that reads them."""
    return jinja2.FileSystemBytecodeCache(str(tmp_path_factory.mktemp("words")))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, compiled_words):
    """Each test has its own cache and working folder, and no settings of the developer's."""
    monkeypatch.setenv("CRASHFREQ_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CRASHFREQ_CONFIG", raising=False)
    monkeypatch.setattr("analysis.report.prose._compiled", lambda: compiled_words)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_data():
    folder = REPOSITORY.parent / "shared" / "data"
    if not (folder / "answers.json").exists():
        pytest.skip("the real networks are not distributed, and ../shared/data is absent")
    return folder
