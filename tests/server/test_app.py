"""`pdrscan serve`, over loopback connections."""

import http.client
import io
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient
from helpers import run_server, save_image

import pdrscan
from pdrscan.core.result import RESULT_COLUMNS
from pdrscan.server.app import create_app
from pdrscan.server.middleware import MAX_CONCURRENT_UPLOADS

TIMEOUT_SECONDS = 120
WORKLIST_PATH = "/api/worklist?grader=a&mode=blind"


@pytest.fixture(scope="module")
def server():
    with run_server("serve") as server:
        yield server


@pytest.fixture(scope="module")
def jpeg_bytes(demo_images):
    buffer = io.BytesIO()
    demo_images["diseased"].save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def protected_app(tmp_path_factory, demo_images):
    root = tmp_path_factory.mktemp("protected")
    pdrscan.screen_to_folder(save_image(demo_images["healthy"], root / "eye.jpg"), root / "run")
    return create_app(run_directory=root / "run", token="secret")


def post_image(server, name, content, **options):
    url = f"{server.address}api/screen"
    return httpx.post(url, files={"file": (name, content)}, timeout=TIMEOUT_SECONDS, **options)


def start_upload(server, content_length):
    """Send the headers of an upload, and none of its body."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=TIMEOUT_SECONDS)
    headers = {
        "Content-Type": "multipart/form-data; boundary=b",
        "Content-Length": str(content_length),
    }
    connection.request("POST", "/api/screen", headers=headers)
    return closing(connection)


def wait_for_upload_status(server, expected_status_code):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (response := post_image(server, "a.txt", b"text")).status_code != expected_status_code:
        assert time.monotonic() < deadline
    return response


def test_screen_matches_python_api(server, jpeg_bytes, tmp_path, model):
    (tmp_path / "12_left.jpg").write_bytes(jpeg_bytes)
    (expected,) = pdrscan.screen(tmp_path, model)
    expected_row = {column: getattr(expected, column) for column in RESULT_COLUMNS}
    body = post_image(server, "../../12_left.jpg", jpeg_bytes).json()
    row = {column: body[column] for column in RESULT_COLUMNS}
    assert row == expected_row | {"image": "12_left.jpg"}
    assert body["outlines"]["nv"][0][0] == list(expected.outlines["nv"][0][0])


def test_health_reports_ok(server):
    assert httpx.get(f"{server.address}api/health").json()["status"] == "ok"


def test_openapi_describes_screen(server):
    assert "/api/screen" in httpx.get(f"{server.address}openapi.json").json()["paths"]


@pytest.mark.parametrize(("byte_count", "expected_message"), [(5000, "truncated"), (0, "empty")])
def test_screen_rejects_damaged_image(server, jpeg_bytes, byte_count, expected_message):
    response = post_image(server, "eye.jpg", jpeg_bytes[:byte_count])
    assert response.status_code == 422
    assert expected_message in response.json()["detail"]


def test_screen_rejects_non_image(server):
    response = post_image(server, "notes.txt", b"hello")
    assert response.status_code == 415
    assert response.json()["detail"].startswith("notes.txt: Skipped")


def test_screen_requires_file(server):
    assert httpx.post(f"{server.address}api/screen").status_code == 422


@pytest.mark.parametrize("second_field", ["file", "other"])
def test_screen_rejects_second_file(server, jpeg_bytes, second_field):
    files = [("file", ("a.jpg", jpeg_bytes)), (second_field, ("b.jpg", jpeg_bytes))]
    response = httpx.post(f"{server.address}api/screen", files=files, timeout=TIMEOUT_SECONDS)
    assert response.status_code == 422
    assert response.json()["detail"] == "a request must have one file; got 2"


def test_screen_rejects_oversized_upload(server):
    with start_upload(server, 10**9) as connection:
        assert connection.getresponse().status == 413


def test_screen_serves_concurrent_clients(server, jpeg_bytes):
    names = [f"{index}.jpg" for index in range(16)]
    with ThreadPoolExecutor(len(names)) as executor:
        responses = list(executor.map(lambda name: post_image(server, name, jpeg_bytes), names))
    assert [response.json()["image"] for response in responses] == names


def test_screen_recovers_from_overload(server):
    with ExitStack() as stack:
        for _ in range(MAX_CONCURRENT_UPLOADS):
            stack.enter_context(start_upload(server, 100))
        assert httpx.get(f"{server.address}api/health").status_code == 200
        assert wait_for_upload_status(server, 503).headers["Retry-After"] == "1"
    wait_for_upload_status(server, 415)


@pytest.mark.parametrize(
    "headers",
    [{"Host": "clinic.example"}, {"Origin": "https://clinic.example"}, {"Origin": "null"}],
)
def test_foreign_site_is_forbidden(server, headers):
    assert post_image(server, "a.txt", b"text", headers=headers).status_code == 403


@pytest.mark.parametrize(("token", "expected_status_code"), [("wrong", 401), ("secret", 200)])
def test_workbench_checks_bearer_token(protected_app, token, expected_status_code):
    client = TestClient(protected_app, headers={"Authorization": f"Bearer {token}"})
    assert client.get(WORKLIST_PATH).status_code == expected_status_code


def test_url_token_sets_cookie(protected_app):
    client = TestClient(protected_app)
    client.get("/?token=secret")
    assert client.get(WORKLIST_PATH).status_code == 200


@pytest.mark.parametrize("path", ["/run.json", "/%2e%2e/app.py", "/api/pixels/eye.jpg"])
def test_workbench_serves_no_other_file(protected_app, path):
    client = TestClient(protected_app, headers={"Authorization": "Bearer secret"})
    assert client.get(path).status_code == 404


def test_token_variable_applies_on_loopback(monkeypatch):
    monkeypatch.setenv("PDRSCAN_TOKEN", "secret")
    with run_server("serve") as server:
        assert post_image(server, "a.txt", b"text").status_code == 401


def test_public_host_generates_token(cli, monkeypatch):
    create_server, status_codes = socket.create_server, []

    def record_status_code(uvicorn_server, sockets):
        status_codes.append(TestClient(uvicorn_server.config.app).post("/api/screen").status_code)

    # The command gets a public address, but the socket is bound to loopback.
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: create_server(("127.0.0.1", 0)))
    monkeypatch.setattr(uvicorn.Server, "run", record_status_code)
    assert "Token: " in cli("serve", "--host", "0.0.0.0").output
    assert status_codes == [401]
