import pytest
from support.site import serve


@pytest.fixture
def site():
    with serve() as site:
        yield site
