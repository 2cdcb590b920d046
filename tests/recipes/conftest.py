import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def site(site):
    shutil.copytree(EXAMPLES, site.directory, dirs_exist_ok=True)
    return site
