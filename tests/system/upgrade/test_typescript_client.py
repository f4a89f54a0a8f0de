"""The TypeScript client and today's console, in front of a released replica, which ignores the newer fields."""

from shiponce.console.server import running
from shiponce.console.settings import ConsoleSettings
from tests.support.cluster import TOKEN
from tests.support.ports import free_address
from tests.support.typescript import rest

SCRIPT = """
const options = { defaultSlug: "shop", labels: { team: "a" }, requestId: "first" };
const first = await client.publish("shop", { reference: "v1" }, options);
print((await client.follow(first)).deployment.url);
print((await client.publish("shop", { reference: "v1" }, options)).deploymentId === first.deploymentId);
await client.follow(await client.rename("shop", "store"));
const second = await client.publish("shop", { reference: "v2" }, { ...options, requestId: "second" });
print((await client.follow(second)).deployment.url);
print(await failure(client.publish("shop", { reference: "v3" })));
print(await failure(client.publish("shop", { reference: "v3" }, { labels: {}, noCache: true })));
"""


async def test_the_default_slug_works_and_labels_are_never_dropped(npm_package, replicas):
    replica = await replicas.start("released")
    settings = ConsoleSettings(console_address=free_address(), publish_address=replica.service.address)
    url = f"http://{settings.console_address}"
    async with running(settings), npm_package.start_script(SCRIPT, baseUrl=url, token=TOKEN) as process:
        (*answers, error, cache_error), _ = await rest(process)
    assert answers == ["http://shop.localhost", True, "http://store.localhost"]
    assert error["code"] == "unimplemented" and "Pass `labels`" in error["message"]
    assert cache_error["code"] == "unimplemented" and "`noCache`" in cache_error["message"]
    newest = (await replica.ListDeployments(project_id="shop")).deployments[0]
    assert (newest.source.reference, dict(newest.labels)) == ("v2", {"team": "a"})
