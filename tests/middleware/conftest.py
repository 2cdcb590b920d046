from tests.limits.conftest import site as site
