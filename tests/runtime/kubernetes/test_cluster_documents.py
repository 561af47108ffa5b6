"""What is written for a cluster, and read from a kubeconfig or an image, with no cluster."""

import io
import json
import re
import tarfile

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.core.errors import OrchError
from orchestrator.core.settings import Settings
from orchestrator.runtime import endpoints
from orchestrator.runtime.kubernetes import excerpts, objects

SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
ROLES = st.text("abAB1._-é", min_size=1, max_size=8)


@settings(derandomize=True, database=None)
@given(ROLES, ROLES)
def test_each_role_has_a_valid_name_of_its_own(one, other):
    first, second = (objects.name_of("volume", f"orch-a-0123456789-{role}") for role in (one, other))
    assert SUBDOMAIN.fullmatch(first)
    assert (first == second) == (one == other)


def test_a_copy_or_a_relabelled_object_is_not_what_it_was_made_from():
    labels = {"orch.environment": "a", "orch.path": "/a long/path", "orch.service": "{}"}
    document = {"metadata": objects.metadata("container", "orch-a-app", labels) | {"uid": "1"}}
    entry = objects.entry("container", document)
    assert (entry.name, entry.labels) == ("orch-a-app", labels)

    document["metadata"]["name"] = "copy"
    document["metadata"]["labels"]["orch.environment"] = "b"
    entry = objects.entry("container", document)
    assert (entry.name, "orch.environment" in entry.labels) == ("copy", False)


def layer(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    packed.seek(0)
    return packed


def test_an_excerpt_is_what_the_layers_add_up_to():
    lowest = {"data/kept": b"1", "data/edited": b"1", "data/gone": b"1", "data/anew/old": b"1", "database": b"1"}
    upper = {"data/edited": b"2", "data/.wh.gone": b"", "data/anew/new": b"2", "data/anew/.wh..wh..opq": b""}
    with tarfile.open(fileobj=io.BytesIO(excerpts.of(map(layer, (lowest, upper)), "/data"))) as tar:
        found = {entry.name: tar.extractfile(entry).read() for entry in tar}
    assert found == {"./kept": b"1", "./edited": b"2", "./anew/new": b"2"}
    assert excerpts.of([layer(lowest), layer({".wh.data": b""})], "/data") == b""


def kubeconfig(path, name, **more):
    context = {"cluster": name, "user": name, "namespace": "team"}
    document = {
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid:6443"}}],
        "contexts": [{"name": name, "context": context}],
        "users": [{"name": name, "user": {"token": "canary-token"}}],
    }
    path.write_text(yaml.safe_dump(document | more))
    return str(path)


def test_the_context_may_be_in_any_file_and_an_environment_stays_with_its_cluster(tmp_path, monkeypatch):
    first = kubeconfig(tmp_path / "first", "one", **{"current-context": "two"})
    second = kubeconfig(tmp_path / "second", "two")
    monkeypatch.setenv("ORCH_RUNTIME", "kubernetes")
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path}/absent:{second}")
    endpoint = endpoints.current()
    assert (endpoint.url, endpoint.kubeconfig) == ("kubernetes://two.invalid:6443/team", second)

    (tmp_path / "second").unlink()
    kubeconfig(tmp_path / "first", "one", **{"current-context": "one"})
    with pytest.raises(OrchError, match=r"now leads to https://one\.invalid"):
        endpoints.connect(endpoint).search("network")


@pytest.mark.parametrize("text", ["", "token: canary-token\n\t{", "clusters: 3", "[]"])
def test_a_broken_kubeconfig_is_named_and_not_quoted(tmp_path, monkeypatch, text):
    (tmp_path / "config").write_text(text)
    monkeypatch.setenv("ORCH_RUNTIME", "kubernetes")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(OrchError, match="kubeconfig cannot be used") as raised:
        endpoints.current()
    assert "canary" not in raised.value.message


@pytest.mark.parametrize(
    ("written", "named"),
    [({"acceptUnenforcedPolicies": "false"}, "acceptUnenforcedPolicies"), ({"storageclass": "a"}, "storageClass")],
)
def test_a_mistyped_setting_is_refused(tmp_path, monkeypatch, written, named):
    (tmp_path / "settings.json").write_text(json.dumps({"kubernetes": written}))
    monkeypatch.setenv("ORCH_SETTINGS", str(tmp_path / "settings.json"))
    with pytest.raises(OrchError, match=named):
        Settings.load()
