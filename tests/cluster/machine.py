"""The node: an emulated machine, because a kubelet changes kernel settings that must not touch the host."""

import socket
import subprocess
from pathlib import Path

from shiponce.dev.service import is_listening
from tests.cluster.cache import CACHE, cached
from tests.cluster.network import NODE, PODS
from tests.support.daemons import daemon

FILES = Path(__file__).with_name("node")
_SHELL_PORT = 7000


def make_disk(images):
    """Makes the node's disk, with the images of this OCI layout already unpacked."""

    def make_root(folder):
        subprocess.run([FILES / "make-root"], cwd=folder, check=True)

    def make(folder):
        alone = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
        subprocess.run([*alone, FILES / "make-disk", root / "root", images], cwd=folder, check=True)

    root = cached("node", [(FILES / "make-root").read_bytes()], make_root)
    # A change of our source needs no new disk, because the node can pull a small layer by itself.
    large_layers = sorted(blob.name.encode() for blob in images.glob("blobs/*/*") if blob.stat().st_size > 5 << 20)
    cached("disk", [*large_layers, *(path.read_bytes() for path in sorted(FILES.iterdir()))], make)


def running(folder):
    """Boots the machine, for a `with` block. What it writes to its disk is discarded."""
    (kernel,) = (CACHE / "node/kernel/boot").glob("vmlinuz-*")
    # With `norandmaps`, a program is at the same address each time, so QEMU need not translate its code again.
    boot = "root=/dev/nvme0n1 rw rootwait console=ttyS0 init=/init quiet mitigations=off norandmaps init_on_alloc=0"
    # The kernel passes these variables on. With them, the kubelet and containerd spend less time on their own upkeep.
    variables = "GOGC=400 GOMAXPROCS=1"
    return daemon(
        folder,
        "qemu-system-x86_64",
        # Newer processors have vector instructions, which are slower to emulate than the code that does without them.
        *("-accel", "tcg,tb-size=1024", "-cpu", "Westmere", "-smp", 2, "-m", 6144),
        *("-nodefaults", "-display", "none", "-serial", "file:console.log", "-no-reboot", "-snapshot"),
        *("-kernel", kernel, "-append", f"{boot} tsc=reliable {variables}"),
        *("-drive", f"file={CACHE}/disk/disk.img,if=none,id=disk,format=raw", "-device", "nvme,drive=disk,serial=1"),
        *("-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=net,romfile="),
        is_ready=lambda: is_listening(f"{NODE}:{_SHELL_PORT}"),
    )


def run(script):
    """Runs a shell script on the node as root, and returns its output."""
    with socket.create_connection((NODE, _SHELL_PORT), timeout=300) as shell, shell.makefile() as replies:
        shell.sendall(f'(set -e\n{script}\n) < /dev/null 2>&1; printf "\\n$?"; exit\n'.encode())
        output, _, code = replies.read().rpartition("\n")
    assert code == "0", output
    return output


def join(kubeconfig, certificate):
    """Starts the kubelet and kube-proxy."""
    run(f"""
cd /etc/kubernetes
echo '{kubeconfig.read_text()}' > admin.kubeconfig
echo '{certificate.read_text()}' > tls.crt
kube-proxy --kubeconfig admin.kubeconfig --proxy-mode nftables --cluster-cidr {PODS} &> /var/log/kube-proxy.log &
until ctr version; do sleep 1; done
kubelet --kubeconfig admin.kubeconfig --config kubelet.yaml --node-ip {NODE} --housekeeping-interval 60s \
  &> /var/log/kubelet.log &
""")
