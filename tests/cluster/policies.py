"""Enforces the cluster's NetworkPolicy objects, by translating them into nftables rules on the node.

This stands in for a network plugin, because neither Debian nor conda-forge has one that enforces policies. It knows
nothing about the chart. It covers IPv4 only, and blocks a new pod until that pod's address is in the API.
"""

import time
from ipaddress import ip_network

from tests.cluster import machine
from tests.cluster.network import PODS

# For each direction: the field that lists a rule's peers, the pod's own address in a packet, and its peer's.
_DIRECTIONS = {"Ingress": ("from", "daddr", "saddr"), "Egress": ("to", "saddr", "daddr")}


def enforce(api):
    """Keeps the node's rules up to date, for ever."""
    applied = None
    while True:
        time.sleep(1)
        paths = ("apis/networking.k8s.io/v1/networkpolicies", "api/v1/pods", "api/v1/namespaces")
        rules = translate(*(api.http.get(path).raise_for_status().json()["items"] for path in paths))
        if rules != applied:
            machine.run(f"nft -f - <<'END'\n{rules}\nEND")
            applied = rules


def translate(policies, pods, namespaces):
    """Returns the rules. A new connection must pass both its sender's Egress chain and its receiver's Ingress chain."""
    pods = [pod for pod in pods if "podIP" in pod["status"] and pod["status"]["phase"] in ("Pending", "Running")]
    namespaces = {each["metadata"]["name"]: each for each in namespaces}
    lines = ["table ip policies", "delete table ip policies", "table ip policies {"]
    for direction, (_, own, _) in _DIRECTIONS.items():
        lines.append(f"chain {direction} {{")
        for pod in pods:
            allowed = _allowed(direction, pod, policies, pods, namespaces)
            lines += [f"ip {own} {_address(pod)} {match} return" for match in allowed]
        lines += [f"ip {own} {PODS} counter drop", "}"]
    replies = "ct state established,related accept"
    lines += [
        f"chain between {{ type filter hook forward priority 0; {replies}; jump Egress; jump Ingress; }}",
        f'chain to_node {{ type filter hook input priority 0; {replies}; iifname "cni0" jump Egress; }}',
    ]
    return "\n".join([*lines, "}"])


def _allowed(direction, pod, policies, pods, namespaces):
    """Yields an nftables match for each kind of connection that the pod may have. The empty match allows all."""
    peers_field, _, other = _DIRECTIONS[direction]
    selecting = [
        policy["spec"]
        for policy in policies
        if policy["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and direction in policy["spec"]["policyTypes"]
        and _selects(policy["spec"]["podSelector"], pod)
    ]
    if not selecting:
        yield ""
    for rule in (rule for spec in selecting for rule in spec.get(direction.lower(), [])):
        for peer in rule.get(peers_field) or [{"ipBlock": {"cidr": "0.0.0.0/0"}}]:
            for address, peer_pod in _peers(peer, other, pod, pods, namespaces):
                for port in _ports(rule, pod if direction == "Ingress" else peer_pod):
                    yield f"{address} {port}"


def _peers(peer, field, pod, pods, namespaces):
    """Yields a match for each address or range that the peer stands for, with the pod that has it, if any."""
    if block := peer.get("ipBlock"):
        if ip_network(block["cidr"]).version == 4:
            exceptions = "".join(f" ip {field} != {each}" for each in block.get("except", []))
            yield f"ip {field} {block['cidr']}{exceptions}", None
        return
    for each in pods:
        namespace = each["metadata"]["namespace"]
        if "namespaceSelector" in peer:
            is_in_scope = _selects(peer["namespaceSelector"], namespaces[namespace])
        else:
            is_in_scope = namespace == pod["metadata"]["namespace"]
        if is_in_scope and _selects(peer.get("podSelector", {}), each):
            yield f"ip {field} {_address(each)}", each


def _ports(rule, receiver):
    """Yields a match for each of the rule's ports. A name stands for the receiving pod's port of that name."""
    if not rule.get("ports"):
        yield ""
    containers = receiver["spec"]["containers"] if receiver else []
    named = {port.get("name"): port["containerPort"] for each in containers for port in each.get("ports", [])}
    for port in rule.get("ports", []):
        protocol = port["protocol"].lower()
        if "port" not in port:
            yield f"meta l4proto {protocol}"
        elif "endPort" in port:
            yield f"{protocol} dport {port['port']}-{port['endPort']}"
        elif number := port["port"] if isinstance(port["port"], int) else named.get(port["port"]):
            yield f"{protocol} dport {number}"


def _selects(selector, item):
    labels = item["metadata"].get("labels", {})

    def holds(key, operator, values=()):
        is_in, exists = labels.get(key) in values, key in labels
        return {"In": is_in, "NotIn": not is_in, "Exists": exists, "DoesNotExist": not exists}[operator]

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(holds(**expression) for expression in selector.get("matchExpressions", []))


def _address(pod):
    return pod["status"]["podIP"]
