import os

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.control_plane import ControlPlane  # noqa: E402
from tests.support.installation import Installation  # noqa: E402
from tests.support.registry import Registry  # noqa: E402
from tests.support.scale import scaled  # noqa: E402

# For etcd, the API servers and the other Go programs. Memory is plentiful, and cores are not.
os.environ |= scaled({"GOGC": "400", "GOMAXPROCS": "1"}, {})


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as started:
        yield started


@pytest.fixture
def other(tmp_path):
    """A second control plane."""
    (tmp_path / "other").mkdir()
    with ControlPlane(tmp_path / "other") as started:
        yield started


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """It holds shop/web:signed and shop/web:unsigned."""
    with Registry(tmp_path_factory.mktemp("registry")) as started:
        started.signed, started.unsigned = started.sign(started.push("signed")), started.push("unsigned")
        yield started


@pytest.fixture
def install(plane, tmp_path):
    """Makes installations from chart values, and removes them after the test."""
    made = []

    def make(*values):
        made.append(Installation(plane, tmp_path, *values, forked=True))
        return made[-1]

    yield make
    for installation in made:
        installation.close()


@pytest.fixture
def site(install):
    return install()


@pytest.fixture
def figure(request):
    """Report a measurement. Figures are shown and never asserted: a busy machine must not fail a test."""
    return lambda text: request.node.user_properties.append(("figure", text))


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed"):
        for _, text in report.user_properties:
            terminalreporter.write_line(f"figure: {text}")
