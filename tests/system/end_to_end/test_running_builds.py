"""What becomes of a running build when the whole product's orchestrator restarts, and when everything is stopped."""

from tests.system.upgrade.sample_apps import let_go, site, wait_until_held


def test_publish_follows_its_builds_through_a_stop_and_a_kill(make_stack, tmp_path):
    stack, apps = make_stack(max_builds=2), ["one", "two", "three", "four"]
    with stack.client() as client:
        results = {}
        for app in apps:
            results[app] = client.publish(app, site(tmp_path, app, held=True), slug=app)
            assert any(event.log_line.text for event in client.watch(results[app].deployment_id, timeout=60))
        wait_until_held(stack.data_dir, "two")
        for end, app in ((stack.orchestrator.stop, "one"), (stack.orchestrator.kill, "two")):
            end()
            let_go(stack.data_dir, app)
            stack.orchestrator.start()
        for app in apps[2:]:
            let_go(stack.data_dir, app)
        for app, result in results.items():
            assert client.follow(result, timeout=120).succeeded
            lines = [event.log_line.text for event in client.watch(result.deployment_id)]
            assert (lines.count(f"building {app}"), lines.count(f"built {app}")) == (1, 1)
            assert stack.get(app).text == app


def test_down_ends_a_running_build(terminal, tmp_path):
    dev = terminal.dev()
    publish = terminal.start("publish", site(tmp_path, "shop", held=True), until_it_says="building shop")
    publish.kill()
    assert terminal.run("down").returncode == 0
    assert dev.wait() == 0
    assert terminal.processes() == []
