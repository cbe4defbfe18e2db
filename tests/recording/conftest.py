import pytest


@pytest.fixture
def client(chat, model):
    return chat.record(model.client())
