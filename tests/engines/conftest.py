"""The connectors on their real engines. Run these with `tests/run-servers engines`."""

import os
import uuid

import pytest

from places import Place
from trouble import Trouble

if not os.environ.get("TARSIA_TEST_LOOPBACK_ONLY"):
    pytest.exit("the engines reach outward unless tests/run-servers confines them", 2)


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(300))


@pytest.fixture
def disk(tmp_path):
    return Place.on_disk(tmp_path / "db")


@pytest.fixture
def s3():
    return Place.on_s3(uuid.uuid4().hex)


@pytest.fixture(params=["disk", "s3"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def trouble(tmp_path):
    """Makes a `Trouble` of the given faults."""
    return lambda *faults, **options: Trouble(
        tmp_path / uuid.uuid4().hex, faults, **options
    )
