"""Serves the board on loopback."""

import secrets
import socket
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Mount

from orchestrator.core.errors import OrchError
from orchestrator.ui import gate
from orchestrator.ui.overview import Overview
from orchestrator.ui.pages import Pages


class Server:
    """It listens from the moment that it is made, so `url` can be opened before `run` is called."""

    def __init__(self, port: int = 0) -> None:
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise OrchError("usage", f"Port {port} cannot be used: {error.strerror}.", "Leave out --port.") from None
        token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{token}/"
        self._overview = Overview()
        pages = Pages(self._overview)
        app = Starlette(
            routes=[Mount(f"/{token}", routes=pages.routes)],
            middleware=[Middleware(BaseHTTPMiddleware, dispatch=partial(gate.admit, token))],
            exception_handlers=dict.fromkeys((OrchError, FileNotFoundError), pages.failed),
        )
        # An access log would hold the token.
        config = uvicorn.Config(app, access_log=False, log_level="warning", proxy_headers=False, ws="none")
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Until `stop`, or a signal, which is raised again once all is closed."""
        try:
            self._server.run([self._socket])
        finally:
            self._overview.close()

    def stop(self) -> None:
        self._server.should_exit = True
