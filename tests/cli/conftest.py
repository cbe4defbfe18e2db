import pytest


@pytest.fixture
def url(request):
    """The commands are thin, so only the tests marked `on_both_stores` run on Postgres too."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")
