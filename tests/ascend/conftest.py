import pytest

import models


@pytest.fixture(scope="session")
def minilm_path():
    try:
        return models.path("minilm", "hub-int8")
    except OSError as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")
