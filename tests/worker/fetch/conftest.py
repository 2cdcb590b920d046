from tests.features.conftest import note as note
from tests.features.conftest import ran as ran
