"""The routes that the workbench page calls. They are not part of the public API."""

import json
from typing import Annotated

from fastapi import APIRouter, Depends, Response, UploadFile

from pdrscan.core.annotations import ReadingMode
from pdrscan.evaluation.agreement import Agreement
from pdrscan.server.image_views import ViewMode, render_view
from pdrscan.server.review_service import JsonObject, ReviewService, Submission
from pdrscan.server.uploads import get_single_file, sanitize_filename


def create_review_router(service: ReviewService) -> APIRouter:
    """Return the routes for the run that `service` serves."""
    router = APIRouter(prefix="/api", include_in_schema=False)

    @router.get("/worklist")
    def get_worklist(grader: str, mode: ReadingMode, since: str = "") -> Response:
        return _create_json_response(service.get_worklist(grader, mode, since))

    @router.get("/images/{key}")
    def get_case(key: str, grader: str, mode: ReadingMode) -> Response:
        return _create_json_response(service.get_case(key, grader, mode))

    @router.get("/pixels/{sha256}")
    def get_pixels(
        sha256: str, view: ViewMode = ViewMode.COLOUR, full_size: bool = False
    ) -> Response:
        jpeg_bytes = render_view(service.read_image_file(sha256), view, full_size)
        return Response(jpeg_bytes, media_type="image/jpeg")

    @router.post("/readings")
    def save_reading(submission: Submission) -> dict[str, int | None]:
        return {"id": service.save_reading(submission)}

    @router.post("/uploads")
    def add_upload(file: Annotated[UploadFile, Depends(get_single_file)]) -> JsonObject:
        return service.add_upload(file.file.read(), sanitize_filename(file))

    @router.delete("/uploads/{key}")
    def remove_upload(key: str) -> None:
        service.remove_upload(key)

    @router.get("/agreement")
    def get_agreements() -> list[Agreement]:
        return service.compute_agreements()

    return router


def _create_json_response(body: JsonObject) -> Response:
    """Serialize with ASCII escapes, because file names need not be valid Unicode."""
    return Response(json.dumps(body, separators=(",", ":")), media_type="application/json")
