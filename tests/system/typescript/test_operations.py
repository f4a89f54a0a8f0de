"""The TypeScript client's previews, domains, data and operator's actions, against a real console and replica."""

import hashlib
from pathlib import Path

from tests.support.typescript import read, rest

END = """
const end = async (result) => {
  const { succeeded, deployment } = await client.follow(await result);
  return [succeeded, Operation[deployment.operation]];
};
"""


async def test_a_preview_is_live_only_once_it_is_promoted(run_script):
    previewed, promoted, rolled_back, removed, operations = await run_script(
        END
        + """
        const live = async () => (await client.call("getApp", { projectId: "shop" })).app.liveDeploymentId;
        await end(client.publish("shop", { reference: "v1" }, { slug: "shop", labels: { a: "b" } }));
        const preview = await client.preview("shop", { reference: "v2" }, { noCache: true });
        const ended = await end(preview);
        const [{ deployment }] = await client.listPreviews("shop");
        const isLive = (await live()) === deployment.id;
        print([ended, deployment.id === preview.deploymentId, deployment.labels, deployment.noCache, isLive]);

        await client.call("updateVariables", { projectId: "shop", set: [{ name: "KEY", value: "a secret" }] });
        await end(client.publish("shop", { reference: "v3" }));
        const promote = await client.promote("shop", deployment.id);
        const { changedVariables, publishedSince, deploymentId } = promote;
        print([await end(promote), changedVariables, publishedSince, (await live()) === deploymentId]);
        print(await end(client.rollback("shop", { currentVariables: true })));
        await end(client.removePreview("shop", deployment.id));
        print([await client.listPreviews("shop"), (await failure(client.promote("shop", deployment.id))).code]);

        const operations = [];
        for await (const { operation, stateChange } of client.watchApp("shop")) {
          if (stateChange.state === DeploymentState.SUCCEEDED) operations.push(changesLiveRelease(operation));
          if (operations.length === 6) break;
        }
        print(operations);
        """
    )
    assert previewed == [[True, "PREVIEW"], True, {"a": "b"}, True, False]
    assert promoted == [[True, "PROMOTE"], ["KEY"], True, True]
    assert (rolled_back, removed) == ([True, "ROLLBACK"], [[], "not_found"])
    assert operations == [True, False, True, True, True, False]


async def test_a_publish_and_a_preview_of_the_same_files_never_count_for_each_other(start_script, orchestrator):
    orchestrator.hold_builds = True
    script = """
        const results = [];
        for (const [first, second] of [["preview", "publish"], ["publish", "preview"]]) {
          await client[first](first, { reference: "v1" }, { defaultSlug: first });
          results.push(await client[second](first, { reference: "v1" }, { defaultSlug: first }));
        }
        print(results.map(({ started }) => started));
        for (const result of results) {
          const { succeeded, deployment } = await client.follow(result);
          print([succeeded, DeploymentState[deployment.state]]);
        }
        """
    async with start_script(script) as process:
        assert await read(process, 1) == [[False, False]]
        orchestrator.let_go()
        assert await rest(process) == ([[False, "SUCCEEDED"]] * 2, 0)


async def test_domains_are_added_listed_and_refused_with_typed_errors(run_script, replica):
    await replica.deploy("shop")
    await replica.deploy("blog")
    added, taken, unverified, listed, removed = await run_script(
        END
        + """
        print(await end(client.addDomain("shop", "Shop.Example.")));
        const taken = await client.addDomain("blog", "shop.example").catch((error) => error);
        print([taken instanceof DomainTakenError, taken.code, taken.host]);
        const manager = new Client({ baseUrl, token: given.key });
        const unverified = await manager.addDomain("shop", "other.example").catch((error) => error);
        print([unverified instanceof DomainNotVerifiedError, unverified.record.type, unverified.record.name]);
        print((await client.listDomains("shop")).map(({ host }) => host));
        const nothing = await manager.removeDomain("shop", "other.example");
        print([nothing, await end(manager.removeDomain("shop", "shop.example")), await client.listDomains("shop")]);
        """,
        key=(await replica.with_key("MANAGE", project_id="shop")).secret,
    )
    assert (added, taken) == ([True, "ADD_DOMAIN"], [True, "already_exists", "shop.example"])
    assert (unverified, listed) == ([True, "TXT", "_shiponce.other.example"], ["other.example", "shop.example"])
    assert removed == [None, [True, "REMOVE_DOMAIN"], []]


async def test_an_export_is_whole_or_fails_and_can_be_imported(run_script, replica, orchestrator, archive):
    await replica.deploy()
    data = orchestrator.data["shop"] = Path(archive).read_bytes()
    size, exported, missing, cut, imported = await run_script(
        END
        + """
        const download = async (client, projectId) => {
          const chunks = [];
          for await (const chunk of client.exportData(projectId)) chunks.push(chunk);
          return Buffer.concat(chunks);
        };
        print(Number((await client.getData("shop")).current.sizeBytes));

        // The first try fails before any data, and the third loses the message that ends the stream.
        let tries = 0;
        const unreliable = new Client({ baseUrl, token, fetch: async (url, init) => {
          if (++tries === 1) throw new Error("no connection");
          const response = await fetch(url, init);
          const body = Buffer.from(await response.arrayBuffer());
          return new Response(tries === 3 ? body.subarray(0, -2) : body, response);
        }});
        const backup = await download(unreliable, "shop");
        print(backup.equals(fs.readFileSync(given.archive)));
        print((await failure(download(client, "blog"))).code);
        print([(await failure(download(unreliable, "shop"))).message.split(",")[0], tries]);
        print(await end(client.importData("shop", backup)));
        """,
        archive=archive,
    )
    assert (size, exported, missing) == (len(data), True, "not_found")
    assert (cut, imported) == (["The export was cut off", 3], [True, "IMPORT_DATA"])
    (work,) = orchestrator.changes.values()
    assert work.request.source.archive_digest == f"sha256:{hashlib.sha256(data).hexdigest()}"


async def test_an_operator_freezes_suspends_forces_and_purges_with_reasons(run_script, replica):
    await replica.deploy()
    await replica.deploy(source="v2")
    caller, frozen, *ends, audited, gone = await run_script(
        END
        + """
        const { secret } = await client.call("createKey", { projectId: "shop", scope: KeyScope.PREVIEW });
        const { scope, projectId } = await new Client({ baseUrl, token: secret }).getCaller();
        print([KeyScope[scope], projectId]);
        const { freeze } = await client.freeze("shop", { reason: "a" });
        print([freeze.reason, (await failure(client.preview("shop", { reference: "v3" }))).reason]);
        await client.unfreeze("shop", { reason: "b" });
        print(await end(client.rollback("shop", { force: true, currentVariables: true, reason: "c" })));
        print(await end(client.suspend("shop", { reason: "d" })));
        print(await end(client.resume("shop", { reason: "e" })));
        const { entries } = await client.call("listAuditEntries", { projectId: "shop", pageSize: 5 });
        print(Object.fromEntries(entries.map(({ action, details }) => [action, details.reason])));
        const { succeeded, deployment } = await client.follow(await client.purge("shop"));
        print([succeeded, deployment.purge, (await client.call("searchApps", {})).apps]);
        """
    )
    assert (caller, frozen) == (["PREVIEW", "shop"], ["a", "APP_FROZEN"])
    assert ends == [[True, "ROLLBACK"], [True, "SUSPEND"], [True, "RESUME"]]
    assert audited == {"freeze": "a", "unfreeze": "b", "force_rollback": "c", "suspend": "d", "resume": "e"}
    assert gone == [True, True, []]
