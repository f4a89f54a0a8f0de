"""One publish through the whole product: the SDK, Publish, PostgreSQL, the orchestrator and the gateway."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import story


def test_three_callers_share_one_build_and_its_page_is_served(make_stack, tmp_path):
    (site := tmp_path / "shop").mkdir()
    (site / "shiponce.toml").write_text("build = 'sh build.sh'\noutput = 'out'\n")
    (site / "build.sh").write_text("echo compiling; mkdir out; printf Hello > out/index.html\n")
    stack = make_stack()

    with stack.client() as client, ThreadPoolExecutor(3) as callers:
        source = client.upload(site)
        stack.orchestrator.freeze()  # So that the build cannot end before the slowest caller has asked.
        results = list(callers.map(lambda _: client.publish("shop", source, slug="shop"), range(3)))
        stack.orchestrator.thaw()
        logs = list(callers.map(lambda result: list(client.watch(result.deployment_id)), results))

    assert sorted(result.started for result in results) == [False, False, True]
    assert logs[0] == logs[1] == logs[2]
    assert [event.sequence for event in logs[0]] == list(range(1, len(logs[0]) + 1))
    milestones = ["BUILDING", "compiling", "RELEASING", "SUCCEEDED"]
    assert [entry for entry in story(logs[0]) if entry in milestones] == milestones
    assert stack.get("shop").text == "Hello"
