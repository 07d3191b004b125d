import shutil

import pytest
from workbench_helpers import WorkbenchPage, WorkbenchServer, create_run


@pytest.fixture(scope="session")
def run_template(tmp_path_factory):
    """The directory in which the run was screened, and a copy from which to restore it."""
    root = tmp_path_factory.mktemp("workbench")
    create_run(root / "active")
    return root / "active", (root / "active").rename(root / "template")


@pytest.fixture
def server(run_template):
    active_directory, template_directory = run_template
    shutil.copytree(template_directory, active_directory)
    server = WorkbenchServer(active_directory)
    server.start()
    yield server
    server.stop()
    shutil.rmtree(active_directory)


@pytest.fixture
def workbench(server, page):
    return WorkbenchPage(page, server)
