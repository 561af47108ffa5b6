"""The cluster's certificate authority, and kubeconfigs."""

import base64

import yaml

from support import engines
from support.cluster.layout import API, INSIDE

PKI = f"{INSIDE}/pki"
CURVE = ("-pkeyopt", "ec_paramgen_curve:P-256")


class Authority:
    """Its files are in `folder`, which a host knows as `PKI`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(mode=0o700)
        self._certify("ca", "/CN=orch-test-cluster", "-addext", "keyUsage=critical,keyCertSign")
        # The API server takes no EC key in the format that `req` writes.
        engines._run("openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", folder / "tokens.key")

    def issue(self, name, subject, addresses=()):
        """Writes NAME.crt and NAME.key, and NAME.conf with which a host calls the API as their holder."""
        options = ["-CA", self.folder / "ca.crt", "-CAkey", self.folder / "ca.key"]
        options += ["-addext", "basicConstraints=CA:FALSE", "-addext", "extendedKeyUsage=clientAuth,serverAuth"]
        if addresses:
            options += ["-addext", "subjectAltName=" + ",".join(f"IP:{address}" for address in addresses)]
        self._certify(name, subject, *options)
        self.write_kubeconfig(self.folder / f"{name}.conf", API, self.holder(name))

    def holder(self, name):
        """A kubeconfig's user."""
        return {
            "client-certificate-data": self._encoded(f"{name}.crt"),
            "client-key-data": self._encoded(f"{name}.key"),
        }

    def write_kubeconfig(self, path, server, user, namespace="default"):
        cluster = {"server": server, "certificate-authority-data": self._encoded("ca.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))

    def _certify(self, name, subject, *options):
        files = ["-keyout", self.folder / f"{name}.key", "-out", self.folder / f"{name}.crt"]
        new = ["openssl", "req", "-x509", "-days", "30", "-nodes", "-newkey", "ec", *CURVE]
        engines._run(*new, "-subj", subject, *files, *options)

    def _encoded(self, name):
        return base64.b64encode((self.folder / name).read_bytes()).decode()
