"""`orch mcp`, through the SDK's own client."""

import os
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from support.trees import ORCH


class Session:
    def __init__(self, portal, client):
        self.portal = portal
        self.client = client

    def call(self, tool, *, fails=False, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert bool(result.is_error) == fails, result.content
        (content,) = result.content
        return content.text if content.type == "text" else content


@contextmanager
def connected(folder, *arguments, env=None):
    server = StdioServerParameters(command=ORCH, args=["mcp", *arguments], cwd=folder, env=os.environ | (env or {}))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Session(portal, client)
