"""Each example goes through the whole product: republished under load, broken, and rolled back."""

import http.client
import re
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from shiponce.client.connection import split_address
from shiponce.v1.deployment_pb2 import FAILURE_KIND_BUILD, FAILURE_KIND_UNHEALTHY
from tests.support.paths import REPOSITORY
from tests.support.programs import need
from tests.support.waiting import until

EXAMPLES = REPOSITORY / "examples"
# The file with the greeting; where to post; and a file, an addition that breaks it, and the failure that follows.
APPS = {
    "vite-spa": ("index.html", None, ("main.js", "import './gone.js'", FAILURE_KIND_BUILD)),
    "express": ("server.js", "/echo", ("server.js", "throw new Error('oops')", FAILURE_KIND_UNHEALTHY)),
    "fastapi": ("main.py", "/echo", ("main.py", "raise RuntimeError('oops')", FAILURE_KIND_UNHEALTHY)),
    "dockerfile": ("www/index.html", "/cgi-bin/echo", ("Dockerfile", "CMD echo oops; exit 1", FAILURE_KIND_UNHEALTHY)),
}
LARGE = 16 << 20  # More than the sockets between a visitor and the gateway can hold.


def version_of(page):
    return int(re.search(r"Version (\d+) from", page)[1])


@contextmanager
def visitors(stack, count=3):
    """Loads the app without retries. Gives the versions that each visitor saw; a failed request fails the test."""
    done, seen = threading.Event(), [[] for _ in range(count)]

    def visit(versions):
        while not done.wait(0.01):
            versions.append(version_of(stack.get("shop").raise_for_status().text))

    def all_see(version):
        until(lambda: any(each.done() for each in visits) or all(versions[-1:] == [version] for versions in seen))

    with ThreadPoolExecutor(count) as threads:
        visits = [threads.submit(visit, versions) for versions in seen]
        try:
            yield seen, all_see
        finally:
            done.set()
            for each in visits:
                each.result()


@contextmanager
def slow_upload(stack, path, version):
    """Its body is sent only after the block, and the release that was live before the block must answer."""
    with socket.create_connection(split_address(stack.gateway_address), timeout=60) as connection:
        head = "Host: shop.localhost\r\nContent-Type: text/plain\r\nContent-Length: 4\r\nExpect: 100-continue"
        connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 100"  # It has been routed.
        yield
        connection.sendall(b"slow")
        response = http.client.HTTPResponse(connection)
        response.begin()
        page = response.read().decode()
        assert (response.status, version_of(page), page[-6:]) == (200, version, ": slow")


@contextmanager
def slow_download(stack, version):
    with closing(http.client.HTTPConnection(stack.gateway_address, timeout=60)) as connection:
        connection.request("GET", "/large.bin", headers={"Host": "shop.localhost"})
        response = connection.getresponse()
        yield
        body = response.read()
        assert (response.status, len(body), body.count(version)) == (200, LARGE, LARGE)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", APPS)
def test_ten_republishes_a_broken_release_and_a_rollback_lose_no_request(name, make_stack, tmp_path, request):
    greeting, echo, (fragile, damage, failure) = APPS[name]
    if name == "dockerfile":
        request.getfixturevalue("busybox_image")
    else:
        need("python3" if name == "fastapi" else "npm")
    stack = make_stack(drain_seconds=600, retained_releases=2)  # A slow request here lasts a whole build.
    folder = shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("node_modules", "dist"))

    def publish(version):
        (folder / greeting).write_text((EXAMPLES / name / greeting).read_text().replace("Hello", f"Version {version}"))
        if not echo:
            (folder / "public").mkdir(exist_ok=True)
            (folder / "public/large.bin").write_bytes(bytes([version]) * LARGE)
        outcome = client.follow(client.publish("shop", folder, slug="shop"))
        assert outcome.succeeded, outcome

    def slow_request(version):
        return slow_upload(stack, echo, version) if echo else slow_download(stack, version)

    with stack.client() as client:
        publish(0)
        if not echo:
            script = re.search(r'src="(/assets/.*?\.js)"', stack.get("shop", "/orders/7").text)[1]
            assert "You are at" in stack.get("shop", script).text
        with visitors(stack) as (seen, all_see):
            all_see(0)
            for version in range(1, 11):
                with slow_request(version - 1):
                    publish(version)
                    all_see(version)

            with (folder / fragile).open("a") as file:
                file.write(f"{damage}\n")
            broken = client.follow(client.publish("shop", folder, slug="shop")).deployment.failure
            assert broken.kind == failure and (not echo or "oops" in broken.message), broken
            assert version_of(stack.get("shop").text) == 10

            with slow_request(10):
                assert client.follow(client.rollback("shop")).succeeded
                all_see(9)
        for versions in seen:
            changes = [now for before, now in zip([None, *versions], versions, strict=False) if now != before]
            assert changes == [*range(11), 9]
        until(lambda: len(list(stack.data_dir.glob("servers/instances/*"))) == (1 if echo else 0))


def test_a_short_image_name_means_docker_hub(busybox_image, stack, tmp_path):
    folder = shutil.copytree(EXAMPLES / "dockerfile", tmp_path / "app")
    dockerfile = folder / "Dockerfile"
    dockerfile.write_text(re.sub("FROM .*", "FROM unheard-of", dockerfile.read_text()))
    with stack.client() as client:
        outcome = client.follow(client.publish("shop", folder, slug="shop"))
    assert outcome.succeeded, outcome
