"""A company's network: a package index under its own CA, which only its proxy, with a login, can reach."""

import base64
import hashlib
import io
import ssl
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.trees import engine

INDEX = "https://index.company.test/simple"
PASSWORD = "gate-Pa55word"


class Company(ThreadingHTTPServer):
    """The proxy answers as the index itself inside each tunnel, as one that inspects TLS does."""

    def __init__(self, address, folder):
        super().__init__((address, 0), _Handler)
        self.proxy = f"http://worker:{PASSWORD}@{address}:{self.server_port}"
        self.authority = folder / "company.pem"
        self.wheels = {}
        self.downloads = []
        new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        authority = [
            "-subj",
            "/CN=Company",
            "-addext",
            "keyUsage=keyCertSign",
            "-keyout",
            "ca.key",
            "-out",
            "company.pem",
        ]
        leaf = [
            "-subj",
            "/CN=index",
            "-CA",
            "company.pem",
            "-CAkey",
            "ca.key",
            "-keyout",
            "key.pem",
            "-out",
            "cert.pem",
        ]
        leaf += ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:index.company.test"]
        for options in (authority, leaf):
            subprocess.run([*new, *options], cwd=folder, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")

    def publish(self, name, version="1.0", requires=(), module=None):
        about = f"{name}-{version}.dist-info"
        metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
        files = {
            f"{module or name}.py": f"NAME = '{name} {version}'\n",
            f"{about}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {each}" for each in requires), ""]),
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{about}/RECORD"])
        with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        self.wheels[f"{name}-{version}-py3-none-any.whl"] = wheel.getvalue()

    def handle_error(self, *_):
        """A client that does not trust the CA hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        login = base64.b64encode(f"worker:{PASSWORD}".encode()).decode()
        if self.headers["Proxy-Authorization"] != f"Basic {login}":
            self.send_error(407)
            return
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inside:
            _Index(inside, self.client_address, self.server)
        self.close_connection = True

    def log_message(self, *_):
        pass


class _Index(_Handler):
    def do_GET(self):
        wheels = self.server.wheels
        name = self.path.strip("/").rpartition("/")[2]
        if name in wheels:
            self.server.downloads.append(name.partition("-")[0])
            body = wheels[name]
        else:
            own = [each for each in wheels if each.partition("-")[0] == name.replace("-", "_")]
            links = (f'<a href="/{each}#sha256={hashlib.sha256(wheels[each]).hexdigest()}">{each}</a>' for each in own)
            body = "".join(links).encode()
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "application/zip" if name in wheels else "text/html")
        self.send_header("Cache-Control", "max-age=31536000, immutable" if name in wheels else "no-store")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def company(folder):
    """Listens where the containers of the engine's default network reach this machine."""
    with engine() as api:
        (pool,) = (each for each in api.inspect_network("bridge")["IPAM"]["Config"] if "." in each["Subnet"])
    address = pool.get("Gateway") or pool["Subnet"].rpartition(".")[0] + ".1"
    with Company(address, folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
