"""What some registries do and the tests' real one does not, and the forms in which a Secret may hold a login."""

import base64
import json

import httpx2
import pytest

from shiponce.orchestrator.kubernetes.registry_api import Repository
from shiponce.orchestrator.kubernetes.registry_logins import login_for

LOGIN = base64.b64encode(b"user:dummy").decode()


def repository(answer):
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    configuration = json.dumps({"auths": {"registry.test": {"auth": LOGIN}}}).encode()
    return Repository(http, "registry.test/apps", configuration, allows_http=False)


async def test_every_page_of_tags_is_read_from_the_registry_itself():
    def answer(request):
        assert request.url.host == "registry.test"
        if request.url.params.get("last") == "a+/=":
            return httpx2.Response(200, json={"tags": ["b"]})
        link = '<https://other.test/v2/apps/tags/list?last=a%2B%2F%3D>; rel="next"'
        return httpx2.Response(200, json={"tags": ["a"]}, headers={"Link": link})

    assert [tag async for tag in repository(answer).tags()] == ["a", "b"]


async def test_the_login_is_exchanged_for_a_token_of_each_scope_that_is_asked_for():
    deleted = []

    def answer(request):
        if request.url.host == "tokens.test":
            assert request.headers["Authorization"] == f"Basic {LOGIN}" and request.url.params["service"] == "s"
            return httpx2.Response(200, json={"access_token": request.url.params["scope"]})
        scope = f"repository:apps:{'pull,delete' if request.method == 'DELETE' else 'pull'}"
        if request.headers.get("Authorization") != f"Bearer {scope}":
            challenge = f'Bearer realm="https://tokens.test/t",service="s",scope="{scope}"'
            return httpx2.Response(401, headers={"WWW-Authenticate": challenge})
        deleted.extend([request.url.path] * (request.method == "DELETE"))
        return httpx2.Response(200, json={})

    found = repository(answer)
    manifest = await found.manifest("old")
    await found.delete("old", manifest.digest)
    assert deleted == [f"/v2/apps/manifests/{manifest.digest}"]


@pytest.mark.parametrize("trouble", ["no HTTPS", "a token service without HTTPS"])
async def test_the_login_is_not_sent_over_plain_http(trouble):
    def answer(request):
        assert request.url.scheme == "https"
        if trouble == "no HTTPS":
            raise httpx2.ConnectError("refused")
        return httpx2.Response(401, headers={"WWW-Authenticate": 'Bearer realm="http://tokens.test/t"'})

    with pytest.raises(httpx2.HTTPError):
        await repository(answer).manifest("old")


async def test_a_tag_goes_first_where_a_tagged_manifest_cannot_be_deleted():
    stored = {"old", "sha256:1"}

    def answer(request):
        name = request.url.path.rpartition("/")[2]
        if name == "sha256:1" and "old" in stored:
            return httpx2.Response(400)
        stored.remove(name)
        return httpx2.Response(202)

    await repository(answer).delete("old", "sha256:1")
    assert not stored


@pytest.mark.parametrize(
    ("key", "name", "matches"),
    [
        ("registry.test", "registry.test/apps/one", True),
        ("https://registry.test/", "registry.test/apps/one", True),
        ("https://registry.test/v2/", "registry.test/apps/one", True),
        ("registry.test/apps", "registry.test/apps/one", True),
        ("registry.test/app", "registry.test/apps/one", False),
        ("registry.test", "registry.test:5000/apps", False),
        ("registry.test", "registry.test.example/apps", False),
        ("https://index.docker.io/v1/", "acme/runtime", True),
        ("docker.io", "node", True),
    ],
)
def test_a_login_is_found_only_for_its_own_registry(key, name, matches):
    configuration = json.dumps({"auths": {key: {"username": "user", "password": "dummy"}}}).encode()
    assert login_for(configuration, name).get("auth") == (LOGIN if matches else None)


def test_the_longest_key_wins_in_a_file_with_a_byte_order_mark():
    auths = {"r.test/apps": {"auth": "narrow"}, "r.test": {"auth": "wide"}}
    assert login_for(json.dumps({"auths": auths}).encode("utf-8-sig"), "r.test/apps/one") == {"auth": "narrow"}


@pytest.mark.parametrize("text", [b"hunter22", b'["hunter22"]', b'{"auths": {"r.test": "hunter22"}}'])
def test_a_malformed_secret_is_named_but_not_quoted(text):
    with pytest.raises(ValueError, match="Docker configuration") as error:
        login_for(text, "r.test/apps")
    assert "hunter22" not in str(error.value)
