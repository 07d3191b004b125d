"""Authorization, request size limits and security headers."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pdrscan.server.addresses import is_loopback

MAX_UPLOAD_BYTES = 200_000_000
MAX_JSON_BYTES = 10_000_000
MAX_CONCURRENT_UPLOADS = 48  # Each is spooled to disk, not held in memory.
TOKEN_COOKIE = "pdrscan_token"
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class AccessMiddleware:
    """Rejects unauthorized and oversized requests, and adds security headers to each response.

    Args:
        app: The wrapped application.
        token: The bearer token that requests must carry. If None, the `Host` header must be a
            loopback name, which prevents DNS rebinding.
    """

    def __init__(self, app: ASGIApp, token: str | None):
        self.app = app
        self.token = token
        self.active_upload_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        request = Request(scope)
        is_multipart = request.headers.get("content-type", "").startswith("multipart/")
        is_upload = is_multipart and "/readings" not in scope["path"]
        max_bytes = MAX_UPLOAD_BYTES if is_upload else MAX_JSON_BYTES
        early_response = self._check_authorization(request)
        early_response = early_response or self._check_request_limits(request, is_upload, max_bytes)
        if early_response:
            return await early_response(scope, receive, send_with_headers)
        self.active_upload_count += is_upload
        try:
            await self.app(scope, _limit_body_size(receive, max_bytes), send_with_headers)
        finally:
            self.active_upload_count -= is_upload

    def _check_authorization(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        path = request.scope["path"]
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self.token and not is_loopback(hostname.lower()):
            return _create_error(403, f"the Host header must be a loopback name; got {host!r}")
        if origin and origin.partition("://")[2] != host:
            return _create_error(403, f"the Origin header must match Host {host!r}; got {origin!r}")
        if not self.token or path == "/api/health":
            return None
        if path == "/" and self._is_valid_token(request.query_params.get("token", "")):
            # Moves the token from the URL into a same-site cookie.
            response = RedirectResponse("/", 303)
            response.set_cookie(TOKEN_COOKIE, self.token, httponly=True, samesite="strict")
            return response
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        cookie_token = request.cookies.get(TOKEN_COOKIE, "")
        if self._is_valid_token(bearer_token) or self._is_valid_token(cookie_token):
            return None
        return _create_error(
            401,
            "no valid token: send 'Authorization: Bearer TOKEN', "
            "or open the URL that the server printed",
        )

    def _check_request_limits(
        self, request: Request, is_upload: bool, max_bytes: int
    ) -> Response | None:
        if int(request.headers.get("content-length", 0)) > max_bytes:
            return _create_error(413, _format_size_error(max_bytes))
        if is_upload and self.active_upload_count >= MAX_CONCURRENT_UPLOADS:
            message = f"the limit of {MAX_CONCURRENT_UPLOADS} concurrent uploads is reached"
            return _create_error(503, message, {"Retry-After": "1"})
        return None

    def _is_valid_token(self, candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(), (self.token or "").encode())


def _limit_body_size(receive: Receive, max_bytes: int) -> Receive:
    """Enforce `max_bytes` on a body that has no Content-Length header."""
    received_bytes = 0

    async def receive_with_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise HTTPException(413, _format_size_error(max_bytes))
        return message

    return receive_with_limit


def _format_size_error(max_bytes: int) -> str:
    return f"the request body exceeds the limit of {max_bytes / 1e6:.0f} MB"


def _create_error(status_code: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status_code, headers)
