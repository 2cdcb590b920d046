from tests.limits.conftest import site as site
from tests.limits.conftest import two_pools as two_pools
