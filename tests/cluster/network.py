"""The cluster's network namespace. It has no internet access, and holds the node's VM and the other servers."""

import subprocess

from tests.cluster.cache import RUNNING

HOST, NODE = "10.200.0.1", "10.200.0.2"
PODS, SERVICES = "10.244.0.0/24", "10.96.0.0/16"
# The ports of HOST at which the node reaches the servers that run outside its VM.
API_PORT, REGISTRY_PORT, MIRROR_PORT, S3_PORT, DATABASE_PORT = 6443, 5000, 5001, 8333, 5432
DNS_PORT = 5300  # Publish looks custom domains up here.
REGISTRY, INGRESS = f"{HOST}:{REGISTRY_PORT}", f"{HOST}:80"
MIRROR = f"{HOST}:{MIRROR_PORT}"  # An empty registry that needs no login.

# A command that follows this one runs in a new namespace, which ends with its last process.
CREATE = ["unshare", "--net", "--mount"]


def enter(pid):
    """A command that follows this one runs in the namespace of that process, and uses the cluster's DNS."""
    use_dns = f'mount --bind {RUNNING}/resolv.conf /etc/resolv.conf && exec "$@"'
    return ["nsenter", f"--net=/proc/{pid}/ns/net", "unshare", "--mount", "sh", "-c", use_dns, "sh"]


def set_up():
    (RUNNING / "resolv.conf").write_text("nameserver 10.96.0.10\nsearch cluster.local\noptions ndots:5\n")
    commands = f"""
        link set lo up
        tuntap add tap0 mode tap
        address add {HOST}/24 dev tap0
        link set tap0 up
        route add {PODS} via {NODE}
        route add {SERVICES} via {NODE}
    """
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)


def forward(ports):
    """Makes each port of HOST lead to a port of loopback, which is where the tests' servers listen."""
    pairs = ", ".join(f"{outer} : 127.0.0.1 . {inner}" for outer, inner in ports.items())
    to_loopback = "; ".join(f"ip daddr {HOST} dnat ip to {kind} dport map {{ {pairs} }}" for kind in ("tcp", "udp"))
    rules = f"""table ip servers {{
        chain from_node {{ type nat hook prerouting priority -100; {to_loopback}; }}
        chain from_here {{ type nat hook output priority -100; {to_loopback}; }}
        chain as_local {{ type nat hook input priority 100; ip daddr 127.0.0.1 snat to 127.0.0.1; }}
    }}"""
    subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)
    # This setting belongs to one interface of this namespace.
    subprocess.run(["sh", "-c", "echo 1 > /proc/sys/net/ipv4/conf/tap0/route_localnet"], check=True)
