"""Runs own_host_cases.py on a stand-in for a host, which has a network namespace with no way out."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from shiponce import programs
from tests.support.paths import REPOSITORY
from tests.support.programs import need, unavailable

NOBODY = 65534
# The only addresses on the stand-in. Nothing is sent beyond it, as both ends of its only link are its own.
# bubblewrap covers parts of /proc, and the kernel then lets no sandbox inside it mount its own, so it is mounted again.
SET_UP = """
mount -t proc proc /proc
ip link add main type veth peer name other
ip address add 198.51.100.7/24 dev main
for address in 10.9.0.1 10.9.0.2 192.168.9.1 169.254.9.1 203.0.113.9 fd09::1 2001:db8::9; do
    ip address add $address dev lo
done
ip link set main up
ip link set other up
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
exec "$@"
"""


def reachable_by_anyone(*paths):
    """Returns bubblewrap's options that replace each private folder above these paths with one that has only them."""
    hidden, options = set(), []
    for path in paths:
        private = [parent for parent in path.parents if not parent.stat().st_mode & stat.S_IXOTH]
        if private:
            if private[-1] not in hidden:
                options += ["--tmpfs", private[-1]]
            hidden.add(private[-1])
            options += [
                word for parent in path.parents[::-1] if private[-1] in parent.parents for word in ("--dir", parent)
            ]
            options += ["--bind", path, path]
    return options


@pytest.mark.parametrize("user", [0, NOBODY], ids=["root", "an ordinary user"])
def test_on_a_host_of_its_own(tmp_path, user):
    if os.geteuid():
        unavailable("This test makes a host of its own, as root.")
    fetched = [need(name).parent for name in ("bwrap", "caddy", "pasta")]
    need("nft")
    need("ip")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    # udev lets everyone open this device. A machine without udev may not, so the stand-in has its own.
    os.mknod(tmp_path / "tun", stat.S_IFCHR, os.makedev(10, 200))
    (tmp_path / "tun").chmod(0o666)
    (home := tmp_path / "home").mkdir()
    os.chown(home, user, user)

    # These are the restrictions of deploy/systemd/shiponce-orchestrator.service. bubblewrap sets NoNewPrivileges.
    host = [need("bwrap"), "--unshare-net", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/"]
    host += ["--proc", "/proc", "--ro-bind", "/usr", "/usr", "--ro-bind", "/etc", "/etc"]
    host += reachable_by_anyone(Path(sys.base_prefix), REPOSITORY, Path(sys.prefix), programs.cache_dir(), home)
    host += ["--dev-bind", tmp_path / "tun", "/dev/net/tun", "--bind", tmp_path / "resolv.conf", "/etc/resolv.conf"]
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all"]
    cases = [sys.executable, "-m", "pytest", "-x", "-q", "-p", "no:cacheprovider", f"--basetemp={home}/tmp"]
    cases.append(Path(__file__).with_name("own_host_cases.py"))
    path = os.pathsep.join([*map(str, fetched), str(Path(sys.base_prefix, "bin")), "/usr/sbin:/usr/bin:/bin"])
    done = subprocess.run(
        [*host, "sh", "-ec", SET_UP, "sh", *as_user, *cases],
        env={"PATH": path, "HOME": str(home), "CI": "true", "PYTHONDONTWRITEBYTECODE": "1"},
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
