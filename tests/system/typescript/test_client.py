"""The packed TypeScript client, against a real console and replica."""

import hashlib
import shutil
from pathlib import Path

import httpx2

from shiponce.dev.service import is_listening
from shiponce.v1.publish_pb2 import CONFLICT_POLICY_REPLACE
from tests.support.cluster import TOKEN, let_pass
from tests.support.ports import free_address
from tests.support.typescript import read, rest, running
from tests.support.waiting import eventually
from tests.unit.client.test_client_rules import CASES, CASES_FILE, check

STORY = ["BUILDING", "building", "RELEASING", "releasing", "SUCCEEDED"]


async def test_it_follows_the_same_client_rules_as_python(consumer):
    async with running("node", consumer / "client-rules.js", CASES_FILE) as process:
        results, _ = await rest(process)
    for case, result in zip(CASES, results, strict=True):
        # Only the Python client says what to do next.
        steps = [
            step | {"expect": {k: v for k, v in step["expect"].items() if k != "action"}} for step in case["steps"]
        ]
        check(case | {"steps": steps}, result)


async def test_a_publish_without_the_cache_keeps_or_replaces_the_labels(run_script):
    printed = await run_script(
        """
        const first = { slug: "shop", labels: { a: "b" } };
        for (const options of [first, { noCache: true }, { noCache: true, labels: {} }]) {
          const result = await client.publish("shop", { reference: "v1" }, options);
          const { deployment } = await client.follow(result);
          print([deployment.noCache, deployment.labels, result.namedLabels]);
        }
        """
    )
    assert printed == [[False, {"a": "b"}, True], [True, {"a": "b"}, False], [True, {}, True]]


async def test_the_life_of_an_app(run_script, archive):
    source, *steps, variables, history, gone = await run_script(
        """
        const end = async (result) => {
          const { succeeded, deployment } = await client.follow(await result);
          print([succeeded, deployment.slug, deployment.labels]);
        };
        const source = await client.upload(await fs.openAsBlob(given.archive));
        print(source);
        await end(client.publish("shop", source, { defaultSlug: "shop", labels: { team: "a" } }));
        await end(client.rename("shop", "store"));
        await end(client.publish("shop", { reference: "v2" }, { defaultSlug: "shop" }));
        await end(client.publish("shop", fs.readFileSync(given.archive), { labels: {} }));
        await end(client.rollback("shop"));
        const { variables } = await client.call("updateVariables", { projectId: "shop", set: [{ name: "A" }] });
        print(variables.map(({ name }) => name));
        const sequences = [];
        for await (const { sequence } of client.watchApp("shop", { afterSequence: 2 })) {
          if (sequences.push(Number(sequence)) === 3) break;
        }
        print(sequences);
        await client.follow(await client.delete("shop"));
        print(await failure(client.call("getApp", { projectId: "shop" })));
        """,
        archive=archive,
    )
    assert source["archiveDigest"] == f"sha256:{hashlib.sha256(Path(archive).read_bytes()).hexdigest()}"
    kept = [True, "store", {"team": "a"}]
    assert steps == [[True, "shop", {"team": "a"}], kept, kept, [True, "store", {}], kept]
    assert (variables, history, gone["code"]) == (["A"], [3, 4, 5], "not_found")


async def test_losing_is_a_value_and_the_same_files_join(run_script, orchestrator, archive, site):
    orchestrator.hold_builds = True
    won, same, other, joined = await run_script(
        """
        const [tar, zip] = [fs.readFileSync(given.tar), fs.readFileSync(given.zip)];
        print(await client.publish("shop", tar, { slug: "shop", labels: { team: "a" } }));
        print(await client.publish("shop", zip));
        print(await client.publish("shop", { reference: "v2" }));
        print(await client.publish("shop", zip, { onConflict: "queue" }));
        """,
        tar=archive,
        zip=shutil.make_archive(site, "zip", site),
    )
    assert {each["deploymentId"] for each in (same, other, joined)} == {won["deploymentId"]}
    summary = [(each["started"], each["sameInputs"], each["joined"]) for each in (won, same, other, joined)]
    assert summary == [(True, True, False), (False, True, False), (False, False, False), (True, True, True)]


async def test_a_replacement_counts_only_if_it_has_what_the_caller_named(run_script, replica, orchestrator, site):
    tar, zipped = (shutil.make_archive(site, kind, site) for kind in ("gztar", "zip"))
    same_files = await replica.upload(Path(zipped).read_bytes())
    # For each project: the caller's options, and what replaces its deployment.
    cases = {
        "any-slug": ({}, {"source": same_files, "slug": "moved"}),
        "any-labels": ({}, {"source": same_files, "labels": {"team": "b"}}),
        "own-slug": ({"slug": "own-slug"}, {"source": same_files, "slug": "moved-too"}),
        "own-labels": ({"labels": {}}, {"source": same_files, "labels": {"team": "b"}}),
        "other-files": ({}, {"source": "v2"}),
    }
    orchestrator.hold_builds = True
    results = await run_script(
        """
        const source = await client.upload(fs.readFileSync(given.tar));
        for (const [id, options] of given.cases) {
          print(await client.publish(id, source, { defaultSlug: id, ...options }));
        }
        """,
        tar=tar,
        cases=[[project, options] for project, (options, _) in cases.items()],
    )
    replacements = [
        (await replica.publish(project, on_conflict=CONFLICT_POLICY_REPLACE, **fields)).id
        for project, (_, fields) in cases.items()
    ]
    orchestrator.let_go()
    outcomes = await run_script(
        """
        for (const result of given.results) {
          const { succeeded, deployment } = await client.follow(result);
          print([deployment.id, succeeded]);
        }
        """,
        results=results,
    )
    assert outcomes == [list(pair) for pair in zip(replacements, [True, True, False, False, False], strict=True)]


async def test_a_lost_reply_deploys_once(run_script, replica):
    (result,) = await run_script("""
        let calls = 0;
        async function loseFirstReply(url, init) {
          const response = await fetch(url, init);
          if (calls++ > 0) return response;
          await client.follow((await client.call("listDeployments", { projectId: "shop" })).deployments[0].id);
          throw new TypeError("cut");
        }
        const unlucky = new Client({ baseUrl, token, fetch: loseFirstReply });
        print(await unlucky.publish("shop", { reference: "v1" }, { defaultSlug: "shop" }));
    """)
    (only,) = (await replica.ListDeployments(project_id="shop")).deployments
    assert (result["started"], result["deploymentId"]) == (True, only.id)


async def test_an_upload_outlasts_a_proxy_that_is_busy(run_script, archive):
    (source,) = await run_script(
        """
        const statuses = [429, 429, 503, 503];
        const busyAtFirst = async (url, init) =>
          init.method === "POST" && statuses.length ? new Response("", { status: statuses.pop() }) : fetch(url, init);
        print(await new Client({ baseUrl, token, fetch: busyAtFirst }).upload(fs.readFileSync(given.archive)));
        """,
        archive=archive,
    )
    assert source["archiveDigest"].startswith("sha256:")


async def test_a_signal_ends_the_wait_for_a_token(run_script):
    (reason,) = await run_script("""
        const stop = new AbortController();
        const neverAnswers = () => new Promise(() => stop.abort("given up"));
        const waiting = new Client({ baseUrl, token: neverAnswers });
        print(await waiting.call("getApp", { projectId: "shop" }, { signal: stop.signal }).catch((reason) => reason));
    """)
    assert reason == "given up"


async def test_following_outlasts_its_token_and_the_console(start_script, cluster, replica, console):
    cluster.orchestrator.hold_builds = True
    build = await cluster.build_of(deployment := await replica.publish())
    script = """
        let tokens = 0;
        async function newToken() {
          const request = { projectId: "shop", scope: Scope.WATCH, ttl: { seconds: tokens++ ? 900n : 3n } };
          const { token } = await client.call("createToken", request);
          if (tokens === 2) print("a new token");
          return token;
        }
        const { succeeded } = await new Client({ baseUrl, token: newToken }).follow(given.id, {
          onUpdate: ({ events }) => story(events).forEach(print),
          onConnection: (isUp) => print({ isUp }),
        });
        print({ succeeded, tokens });
    """
    async with start_script(script, id=deployment.id) as process:
        assert sorted(await read(process, 2)) == ["BUILDING", "a new token"]
        build.say("one")
        assert await read(process, 1) == ["one"]
        await console.stop()
        assert await read(process, 1) == [{"isUp": False}]
        build.say("two")
        await console.start()
        assert await read(process, 2) == [{"isUp": True}, "two"]
        cluster.orchestrator.let_go()
        assert await rest(process) == ([*STORY[2:], {"succeeded": True, "tokens": 2}], 0)


async def test_a_stream_that_is_damaged_or_silent_is_resumed(run_script, replica):
    deployment = await replica.deploy()
    stories = await run_script(
        """
        const faults = {
          cutInAMessage: (bytes) => bytes.slice(0, 20),
          cutInAHeader: (bytes) => bytes.slice(0, 3),
          withoutItsEnd: () => new Uint8Array(),
          endedEarly: () => new Uint8Array([2, 0, 0, 0, 2, 123, 125]),
          withAGap: () => new Uint8Array([0, 0, 0, 0, 4, 10, 2, 16, 99]),
          silent: (_, signal) => new ReadableStream({ start: (s) => (signal.onabort = () => s.error(signal.reason)) }),
        };
        for (const [name, fault] of Object.entries(faults)) {
          let streams = 0;
          async function spoilFirstStream(url, init) {
            const response = await fetch(url, init);
            if (!url.endsWith("WatchDeployment") || streams++ > 0) return response;
            const body = fault(new Uint8Array(await response.arrayBuffer()), init.signal);
            return new Response(body, { headers: { "content-type": response.headers.get("content-type") } });
          }
          const unlucky = new Client({ baseUrl, token, fetch: spoilFirstStream, silenceSeconds: 1 });
          const events = [];
          for await (const event of unlucky.watch(given.id)) events.push(event);
          print([name, story(events), streams > 1]);
        }
        """,
        id=deployment.id,
    )
    assert len(stories) == 6 and stories == [[name, STORY, True] for name, *_ in stories]


async def test_a_log_that_has_ended_or_expired_is_not_waited_for(run_script, cluster, replica):
    old, live = await replica.deploy(), await replica.deploy(source="v2")
    script = "for await (const event of client.watch(given.id, { afterSequence: 5 })) print('an event');"
    assert await run_script(script, id=live.id) == []
    await let_pass(cluster, replica, days=40)
    succeeded, error = await run_script(
        """
        print((await client.follow(given.id, { onUpdate() {} })).succeeded);
        print(await failure(client.watch(given.id).next()));
        """,
        id=old.id,
    )
    assert (succeeded, error["reason"]) == (True, "LOG_EXPIRED")


async def test_a_signal_or_a_callbacks_error_stops_following_and_not_the_deployment(run_script, cluster, replica):
    cluster.orchestrator.hold_builds = True
    deployment = await replica.publish()
    errors = await run_script(
        """
        const stop = new AbortController();
        const abort = ({ events }) => events.length && setTimeout(() => stop.abort(new Error("left")));
        print(await failure(client.follow(given.id, { signal: stop.signal, onUpdate: abort })));
        const fail = async ({ events }) => { if (events.length) throw new Error("a bug"); };
        print(await failure(client.follow(given.id, { onUpdate: fail })));
        """,
        id=deployment.id,
    )
    assert errors == [{"message": "left"}, {"message": "a bug"}]
    assert (await replica.app()).running_deployment_id == deployment.id


async def test_mistakes_get_errors_that_say_what_to_do(run_script, make_console, cluster, replica, archive):
    small = await make_console(max_source_bytes=1000)
    await replica.deploy("blog")
    await cluster.sql("ALTER TABLE events ADD CONSTRAINT refuse CHECK (false) NOT VALID")
    cases = [
        ('client.publish("shop", "shop.zip")', "invalid_argument", "fs.openAsBlob"),
        ('client.publish("shop", new Blob(["some text"]))', "invalid_argument", ".zip"),
        ('client.publish("shop", v1, { onConflict: "wait" })', "invalid_argument", '"queue"'),
        ('client.publish("shop", v1)', "invalid_argument", "slug"),
        ('client.publish("shop", v1, { slug: "blog" })', "already_exists", "blog"),
        ('client.publish("shop", v1, { slug: "shop" })', "internal", "log"),
        ('client.call("listApps", { pageSize: 1.5 })', "invalid_argument", "ListAppsRequest"),
        ('client.call("GetApp", {})', "invalid_argument", '"getApp"'),
        ('client.call("watchApp", {})', "invalid_argument", "does not stream"),
        ('client.follow("dep-absent")', "not_found", "dep-absent"),
        ("using({ token: undefined }).upload(bytes)", "unauthenticated", "`token` option"),
        ('using({ token: () => "wrong" }).upload(bytes)', "unauthenticated", "wrong"),
        ('using({ token: () => "wrong" }).watchApp("shop").next()', "unauthenticated", "wrong"),
        ("using({ baseUrl: given.small }).upload(bytes)", "resource_exhausted", "limit is 1,000"),
        ('using({ baseUrl: "127.0.0.1:7410" }).upload(bytes)', "invalid_argument", "http://127.0.0.1:7410"),
        ('using({ baseUrl: `${baseUrl}/apps/shop` }).follow("dep-1")', "unimplemented", "baseUrl"),
        ("using({ baseUrl: given.grpc, retrySeconds: 0 }).rollback('shop')", "unavailable", "console's address"),
    ]
    errors = await run_script(
        """
        const [v1, bytes] = [{ reference: "v1" }, fs.readFileSync(given.archive)];
        const using = (options) => new Client({ baseUrl, token, ...options });
        """
        + "".join(f"print(await failure((async () => {call})()));" for call, _, _ in cases),
        archive=archive,
        small=small.url,
        grpc=f"http://{replica.address}",
    )
    for (call, code, words), error in zip(cases, errors, strict=True):
        assert error["code"] == code and words in error["message"], (call, error)
    assert (errors[3]["field"], errors[4]["reason"]) == ("slug", "SLUG_TAKEN")
    assert errors[-1]["requestId"]


async def test_an_upload_is_not_held_in_memory(run_script, tmp_path):
    with (tmp_path / "large").open("wb") as sparse:
        sparse.truncate(500 << 20)
    (peak_megabytes,) = await run_script(
        """
        const sink = (await import("node:http")).createServer((request, response) => {
          response.setHeader("content-type", "application/json");
          request.resume().on("end", () => response.end('{"maxSourceBytes": 1e9}'));
        });
        await new Promise((resolve) => sink.listen(0, "127.0.0.1", resolve).unref());
        const baseUrlOfSink = `http://127.0.0.1:${sink.address().port}`;
        await new Client({ baseUrl: baseUrlOfSink, token }).upload(await fs.openAsBlob(given.archive));
        sink.closeAllConnections();
        print(Number(fs.readFileSync("/proc/self/status", "utf8").match(/VmHWM:\\s*(\\d+)/)[1]) / 1024);
        """,
        archive=tmp_path / "large",
    )
    assert peak_megabytes < 400


async def test_publishing_bytes_takes_little_more_memory_than_the_bytes(run_script):
    (peak_megabytes,) = await run_script("""
        const archive = (await import("node:zlib")).gzipSync(Buffer.alloc(20_000_000), { level: 0 });
        await client.publish("shop", archive, { defaultSlug: "shop" });
        print(Number(fs.readFileSync("/proc/self/status", "utf8").match(/VmHWM:\\s*(\\d+)/)[1]) / 1024);
    """)
    assert peak_megabytes < 400


async def test_it_runs_on_cloudflares_edge_runtime(consumer, console, archive):
    address = free_address()
    (config := consumer / "worker.capnp").write_text(f"""
        using Workerd = import "/workerd/workerd.capnp";
        const config :Workerd.Config = (
          services = [
            (name = "console", external = (address = "{console.address}", http = ())),
            (name = "main", worker = (
              modules = [(name = "worker", esModule = embed "dist/worker.js")],
              compatibilityDate = "2025-01-01",
              globalOutbound = "console",
              bindings = [(name = "baseUrl", text = "{console.url}"), (name = "token", text = "{TOKEN}")],
            )),
          ],
          sockets = [(name = "http", address = "{address}", http = (), service = "main")],
        );""")
    (workerd,) = consumer.glob("node_modules/@cloudflare/workerd-*/bin/workerd")
    async with running(workerd, "serve", config), httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        await eventually(lambda: is_listening(address))
        response = await http.post(f"http://{address}", content=Path(archive).read_bytes())
    kinds = ["stateChange", "logLine", "stateChange", "logLine", "stateChange"]
    assert response.json() == {"succeeded": True, "url": "http://shop.localhost", "kinds": kinds}
