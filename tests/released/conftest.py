import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path, cache, monkeypatch):
    """The working folder, with what `write_fixtures.py` wrote: photos, records and two runs."""
    with tarfile.open(Path(__file__).with_name("88f1ca5.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def expected(released):
    """What the release itself answered."""
    return json.loads((released / "expected.json").read_text())
