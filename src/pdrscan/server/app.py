"""The HTTP server: the screening API, and the workbench if a run directory is given."""

import logging
import os
import secrets
import socket
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

import pdrscan
from pdrscan.core.errors import ImageReadError, PdrscanError
from pdrscan.core.result import Result
from pdrscan.model.directory import load_screening_model
from pdrscan.model.spec import compute_model_hash
from pdrscan.server.addresses import is_loopback
from pdrscan.server.middleware import AccessMiddleware
from pdrscan.server.review_api import create_review_router
from pdrscan.server.review_service import ImageFileError, ReviewService
from pdrscan.server.uploads import UploadScreener, get_single_file
from pdrscan.server.worklist_index import UnknownImageError
from pdrscan.storage.review_database import StaleReadingError
from pdrscan.workflows.run_session import RunSession

log = logging.getLogger(__name__)
TOKEN_VARIABLE = "PDRSCAN_TOKEN"
EXCEPTION_STATUS_CODES = {
    UnknownImageError: 404,
    ImageFileError: 410,
    StaleReadingError: 409,
    ImageReadError: 422,
}
SCREEN_ERROR_RESPONSES: dict[int | str, dict[str, str]] = {
    413: {"description": "The upload is too large."},
    415: {"description": "The file is not an image."},
    422: {"description": "The image cannot be decoded, or there is not exactly one `file`."},
    503: {"description": "Too many concurrent uploads; retry later."},
}


def create_app(
    model_directory: Path | None = None,
    run_directory: Path | None = None,
    token: str | None = None,
) -> FastAPI:
    """Create the ASGI application.

    Args:
        model_directory: The model for uploads. Defaults to the run's, then the shipped one.
        run_directory: The run that the workbench shows. If None, only the API is served.
        token: The bearer token that requests must carry, or None for loopback-only access.

    Raises:
        ModelError: If the model cannot be loaded for screening.
        RunError: If `run_directory` is not a readable run.
    """
    session = RunSession.open(run_directory, model_directory) if run_directory else None
    run_model_directory = session.record.model.directory if session else None
    model = load_screening_model(model_directory or run_model_directory)
    model_hash = compute_model_hash(model.directory)
    screener = UploadScreener(model)
    service = ReviewService(session) if session else None

    @asynccontextmanager
    async def close_on_shutdown(app: FastAPI) -> AsyncIterator[None]:
        yield
        if service:
            service.close()

    # The /docs and /redoc pages would load scripts from the internet.
    app = FastAPI(
        title="pdrscan",
        version=pdrscan.__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=close_on_shutdown,
    )
    app.add_middleware(AccessMiddleware, token=token)
    for exception_type in (PdrscanError, OSError):
        app.add_exception_handler(exception_type, _create_error_response)
    app.exception_handler(RequestValidationError)(_create_validation_response)

    # Generated clients take their method names from the operation ids, so those are pinned.
    @app.get("/api/health", operation_id="health_api_health_get")
    async def get_health() -> dict[str, str]:
        return {"status": "ok", "version": pdrscan.__version__, "model_sha256": model_hash}

    @app.post(
        "/api/screen", operation_id="screen_api_screen_post", responses=SCREEN_ERROR_RESPONSES
    )
    async def screen_image(file: Annotated[UploadFile, Depends(get_single_file)]) -> Result:
        """Screen one image. Nothing is stored."""
        return await screener.screen_upload(file)

    if service:
        app.include_router(create_review_router(service))
        app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app


def run_server(
    host: str,
    port: int,
    model_directory: Path | None,
    run_directory: Path | None = None,
    open_browser: bool = False,
) -> None:
    """Serve until interrupted.

    Args:
        host: The address to bind. Any but a loopback address enables token authorization.
        port: The port to bind, or 0 for any free one.
        model_directory: As in `create_app`.
        run_directory: As in `create_app`.
        open_browser: Whether to open the workbench in the default browser.

    Raises:
        PdrscanError: If `host` and `port` cannot be bound, or `create_app` fails.
    """
    generated_token = None if is_loopback(host) else secrets.token_urlsafe(24)
    token = os.environ.get(TOKEN_VARIABLE) or generated_token
    app = create_app(model_directory, run_directory, token)
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise PdrscanError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    url_host = f"[{host}]" if is_ipv6 else host
    base_url = f"http://{url_host}:{listener.getsockname()[1]}/"
    page_url = f"{base_url}?token={token}" if token else base_url
    if run_directory:
        log.info("Workbench: %s (Ctrl-C stops it)", page_url)
    else:
        log.info("API: %sapi/screen (Ctrl-C stops it)", base_url)
        if token and token == generated_token:
            log.info("Token: %s", token)
    if open_browser:
        webbrowser.open(page_url)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _create_validation_response(request: Request, error: RequestValidationError) -> JSONResponse:
    """Omit the rejected value, which FastAPI would echo: JSON cannot represent NaN."""
    first_error = error.errors()[0]
    location = ".".join(map(str, first_error["loc"]))
    return _create_json_error(422, f"{location}: {first_error['msg']}")


def _create_error_response(request: Request, error: Exception) -> JSONResponse:
    matching_codes = (
        status_code
        for exception_type, status_code in EXCEPTION_STATUS_CODES.items()
        if isinstance(error, exception_type)
    )
    return _create_json_error(next(matching_codes, 500), str(error))


def _create_json_error(status_code: int, message: str) -> JSONResponse:
    # A file name in the message need not be valid Unicode.
    detail = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"detail": detail}, status_code)
