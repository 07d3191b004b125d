"""`pdrscan serve`."""

from pdrscan.cli.options import Host, ModelPath, Port
from pdrscan.utils.optional_dependencies import require_extra


def serve(port: Port = 8420, host: Host = "127.0.0.1", model: ModelPath = None) -> None:
    """Screen photographs for other systems, over HTTP."""
    with require_extra("review"):
        from pdrscan.server.app import run_server

    run_server(host, port, model)
