"""What the tests on Kubernetes take for granted of their cluster's NetworkPolicies."""

import pytest
from support.cluster.policies import Pod, matches, ruleset

APP = Pod("10.0.0.1", "here", "team", {"environment": "a"}, ({"name": "web", "containerPort": 80, "protocol": "TCP"},))
DATABASE = Pod("10.0.1.1", "there", "team", {"environment": "a"})
NEIGHBOUR = Pod("10.0.0.2", "here", "team", {"environment": "b"})
NAMESAKE = Pod("10.0.0.3", "here", "other", {"environment": "a"})
SELECTOR = {"matchLabels": {"environment": "a"}}


def rules(direction, *allowed):
    spec = {"podSelector": SELECTOR, "policyTypes": [direction], direction.lower(): allowed}
    policy = {"metadata": {"namespace": "team"}, "spec": spec}
    text = ruleset("here", [policy], [APP, DATABASE, NEIGHBOUR, NAMESAKE], {"team": {}, "other": {"kind": "other"}})
    return [" ".join(line.split()) for line in text.splitlines() if line.startswith("ip ")]


def test_a_policy_isolates_only_the_pods_that_it_selects_in_its_namespace():
    assert rules("Ingress") == ["ip daddr { 10.0.0.1 } drop"]


@pytest.mark.parametrize(
    ("rule", "condition"),
    [
        ({"to": [{"podSelector": SELECTOR}]}, "ip daddr { 10.0.0.1, 10.0.1.1 }"),
        ({"to": [{"namespaceSelector": {"matchLabels": {"kind": "other"}}}]}, "ip daddr { 10.0.0.3 }"),
        (
            {"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}]},
            "ip daddr 0.0.0.0/0 ip daddr != 10.0.0.0/8",
        ),
        ({"ports": [{"protocol": "UDP", "port": 53}]}, "udp dport 53"),
        ({"ports": [{"protocol": "TCP", "port": 1, "endPort": 9}]}, "tcp dport 1-9"),
        ({"ports": [{"protocol": "TCP", "port": "web"}]}, "ip daddr . tcp dport { 10.0.0.1 . 80 }"),
    ],
)
def test_a_rule_allows_what_it_names(rule, condition):
    assert rules("Egress", rule) == [f"ip saddr {{ 10.0.0.1 }} {condition} accept", "ip saddr { 10.0.0.1 } drop"]


@pytest.mark.parametrize(
    "rule",
    [{"to": [{"podSelector": {"matchLabels": {"no": "pod"}}}]}, {"ports": [{"protocol": "TCP", "port": "none"}]}],
)
def test_a_rule_that_finds_nothing_allows_nothing(rule):
    assert rules("Egress", rule) == ["ip saddr { 10.0.0.1 } drop"]


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        ("In", [True, False, False]),
        ("NotIn", [False, True, True]),
        ("Exists", [True, True, False]),
        ("DoesNotExist", [False, False, True]),
    ],
)
def test_expressions(operator, expected):
    selector = {"matchExpressions": [{"key": "k", "operator": operator, "values": ["a"]}]}
    assert [matches(selector, labels) for labels in ({"k": "a"}, {"k": "b"}, {})] == expected
