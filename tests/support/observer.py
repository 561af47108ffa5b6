"""docker-py on a connection's sockets: a client that shares no request with orch, on every kind of endpoint."""

import docker
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection


class _Adapter(HTTPAdapter):
    def __init__(self, dial):
        class Dialed(HTTPConnection):
            def connect(self):
                self.sock = dial()

        super().__init__()
        self._pool = HTTPConnectionPool("localhost", blocksize=1 << 18)
        self._pool.ConnectionCls = Dialed

    def get_connection_with_tls_context(self, *_, **__):
        return self._pool

    def request_url(self, request, proxies):
        return request.path_url

    def close(self):
        self._pool.close()


def observer(connection):
    client = docker.APIClient("unix:///unused", version=connection.greet(), timeout=600)
    client.mount("http+docker://", _Adapter(connection.dial))
    client.trust_env = False
    return client
