import os
import ssl
from pathlib import Path

import certifi
import pytest
from support.engines import make_certificates

from orchestrator.core.egress import BUNDLE, Egress
from orchestrator.core.errors import OrchError
from orchestrator.core.settings import Settings


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch):
    for name in list(os.environ):
        if any(word in name.upper() for word in ("PROXY", "CERT", "CA_BUNDLE", "CAINFO")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    folder = tmp_path_factory.mktemp("company")
    make_certificates(folder, "192.0.2.1")
    return folder / "ca.pem"


def test_a_machine_with_only_public_roots_changes_nothing(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certifi.where())
    monkeypatch.setenv("PIP_CERT", "/no/such.pem")
    monkeypatch.setenv("NO_PROXY", "localhost")
    found = Egress.find(Settings(), {})
    assert (found.files, found.trust_variables, found.proxy_variables()) == ({}, {}, {})


@pytest.mark.parametrize("form", ["pem", "windows", "der", "with its key"])
def test_the_companys_ca_joins_the_public_roots(form, authority, tmp_path, monkeypatch):
    text = authority.read_text()
    contents = {
        "pem": text.encode(),
        "windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "der": ssl.PEM_cert_to_DER_cert(text),
        "with its key": authority.with_name("ca-key.pem").read_bytes() + text.encode(),
    }
    (tmp_path / "ca").write_bytes(contents[form])
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ca"))
    bundle = Egress.find(Settings(), {}).files[BUNDLE].decode()
    assert bundle.startswith(text)
    assert bundle.count("BEGIN") == Path(certifi.where()).read_text().count("BEGIN CERTIFICATE") + 1
    assert Egress.find(Settings(certificates=""), {}).files == {}


@pytest.mark.parametrize("content", [None, b"", b"not a certificate"])
def test_a_setting_that_names_no_certificate_is_refused(content, tmp_path):
    if content is not None:
        (tmp_path / "ca").write_bytes(content)
    with pytest.raises(OrchError, match="cannot be used"):
        Egress.find(Settings(certificates=str(tmp_path / "ca")), {})


def test_the_settings_proxy_comes_before_the_engines_and_that_before_the_shells(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:p%40ss@shell.test:1")
    monkeypatch.setenv("no_proxy", ".corp")
    of_engine = {"https_proxy": "http://engine.test:2"}
    of_shell = Egress.find(Settings(), {})
    assert of_shell.proxy_variables(["db"])["NO_PROXY"] == ".corp,localhost,127.0.0.1,db"
    assert of_shell.passwords == {"p%40ss", "p@ss"}
    assert of_shell.anonymous().addresses == {"http://shell.test:1"}
    assert Egress.find(Settings(), of_engine).addresses == {"http://engine.test:2"}
    assert Egress.find(Settings(proxy="set.test:3"), of_engine).addresses == {"http://set.test:3"}
    assert Egress.find(Settings(proxy=""), of_engine).proxy_variables() == {}


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_a_proxy_on_loopback_is_given_only_where_containers_reach_it(host):
    settings = Settings(proxy=f"http://me:secret1@{host}:3128/")
    found = Egress.find(settings, {})
    assert (found.proxy_variables(), found.unusable) == ({}, [f"http://{host}:3128/"])
    assert Egress.find(settings, {}, "host.test").addresses == {"http://me:secret1@host.test:3128/"}


@pytest.mark.parametrize("login", ["me:a/b#c@d@", "me:[x]@", "me@example.test:word@", "me@", ""])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_login_is_taken_off_however_it_is_written(scheme, login):
    found = Egress.find(Settings(proxy=f"{scheme}{login}proxy.test:3128"), {})
    assert found.anonymous().addresses == {"http://proxy.test:3128"}
    assert found.passwords == {login.partition(":")[2].removesuffix("@")} - {""}
