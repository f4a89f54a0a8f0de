"""The TypeScript client on Node, through real nginx and Traefik."""

import pytest

from tests.support.typescript import read, rest
from tests.support.waiting import eventually
from tests.system.proxies.real_proxies import Nginx, Traefik, slow_link

UPLOAD = "print(await failure(client.upload(await fs.openAsBlob(given.archive))));"


@pytest.mark.parametrize("kind", [Nginx, Traefik])
async def test_it_uploads_and_follows_across_a_restart_of_the_proxy(start_script, start_proxy, cluster, archive, kind):
    cluster.orchestrator.hold_builds = True
    proxy = await start_proxy(kind)
    script = """
        const result = await client.publish("shop", await fs.openAsBlob(given.archive), { defaultSlug: "shop" });
        print((await client.follow(result, { onUpdate: ({ events }) => story(events).forEach(print) })).succeeded);
    """
    async with start_script(script, baseUrl=proxy.console_url, archive=archive) as process:
        assert await read(process, 1) == ["BUILDING"]
        # A build that arrived after `let_go` would not be held, and would print a line.
        await eventually(lambda: cluster.orchestrator.builds)
        proxy.kill()
        await proxy.start()
        cluster.orchestrator.let_go()
        assert await rest(process) == (["RELEASING", "releasing", "SUCCEEDED", True], 0)


async def test_the_size_limit_of_nginx_is_reported_once(run_script, start_proxy, archive):
    proxy = await start_proxy(Nginx, {"client_max_body_size 0;": ""})
    (error,) = await run_script(UPLOAD, baseUrl=proxy.console_url, archive=archive)
    assert (error["code"], error["reason"]) == ("resource_exhausted", "PROXY_REFUSED")
    assert "413" in error["message"] and "client_max_body_size" in error["message"]
    # nginx logs a request after it has sent the answer.
    await eventually(lambda: proxy.requests_to("archive"))
    assert proxy.requests_to("archive") == 1


async def test_the_read_timeout_of_traefik_is_named(run_script, start_proxy, archive):
    proxy = await start_proxy(Traefik, {"readTimeout: 1h": "readTimeout: 1s"})
    async with slow_link(proxy.port, bytes_per_second=300_000) as port:
        (error,) = await run_script(UPLOAD, baseUrl=f"https://localhost:{port}", archive=archive)
    assert error["reason"] == "PROXY_REFUSED" and "readTimeout" in error["message"]


async def test_other_refusals_are_reported_once(run_script, start_proxy):
    locations = """
        location /moved/ { return 301 /; }
        location /private/ { return 401; }
        location /page/ { default_type text/html; return 200 "<h1>Sign in</h1>"; }
        location /absent/ { return 404; }
    """
    proxy = await start_proxy(Nginx, {"location / {": locations + "location / {"})
    causes = {"moved": "redirect", "private": "sign-in", "page": "baseUrl", "absent": "baseUrl"}
    errors = await run_script(
        """
        for (const path of given.paths) {
          print(await failure(new Client({ baseUrl: `${baseUrl}/${path}`, token }).watchApp("shop").next()));
        }
        """,
        baseUrl=proxy.console_url,
        paths=list(causes),
    )
    for error, cause in zip(errors, causes.values(), strict=True):
        assert error["reason"] == "PROXY_REFUSED" and cause in error["message"]
    # nginx logs a request after it has sent the answer.
    await eventually(lambda: proxy.requests_to("WatchApp") >= len(causes))
    assert proxy.requests_to("WatchApp") == len(causes)


async def test_a_404_after_an_answer_is_an_outage(run_script):
    answers = await run_script("""
        let calls = 0;
        const restarting = (url, init) => (++calls === 2 ? new Response("", { status: 404 }) : fetch(url, init));
        const patient = new Client({ baseUrl, token, fetch: restarting });
        await patient.call("listApps", {});
        await patient.call("listApps", {}, { onConnection: print });
    """)
    assert answers == [False, True]
