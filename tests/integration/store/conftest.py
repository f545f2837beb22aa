import pytest

from outlast import Store


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.param


@pytest.fixture
def open_store(store_url):
    opened = []
    yield lambda: opened.append(Store(store_url)) or opened[-1]
    for store in opened:
        store.close()
