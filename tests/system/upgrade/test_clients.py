"""Programs and shell scripts written against the release work with either version of the client and of each service."""

from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY
from tests.system.upgrade.sample_apps import let_go, server, site, visit
from tests.system.upgrade.versioned_stack import run

SDK_PROGRAM = Path(__file__).with_name("sdk_program.py")


@pytest.fixture(scope="module")
def todays_services(running_stack, versions):
    with running_stack(publish=versions["today"], orchestrator=versions["today"]) as stack:
        yield stack


def run_sdk_program(stack, version, kind, folder, project="shop"):
    """Returns the file that the SDK was imported from."""
    result = run([version.python, SDK_PROGRAM, kind, project, folder], stack.environment())
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


@pytest.mark.parametrize("kind", ["blocking", "async"])
@pytest.mark.parametrize("sdk", ["released", "today"])
def test_a_program_for_the_released_sdk_works_with_todays_services(todays_services, versions, tmp_path, sdk, kind):
    imported = run_sdk_program(todays_services, versions[sdk], kind, tmp_path, project=f"{sdk}-{kind}")
    assert imported.is_relative_to(versions["released"].packages if sdk == "released" else REPOSITORY / "services")


@pytest.mark.parametrize(
    ("sdk", "publish", "orchestrator"), [("released", "today", "released"), ("today", "released", "today")]
)
def test_publish_works_with_a_client_and_an_orchestrator_of_the_other_version(
    running_stack, versions, tmp_path, sdk, publish, orchestrator
):
    with running_stack(publish=versions[publish], orchestrator=versions[orchestrator]) as stack:
        run_sdk_program(stack, versions[sdk], "blocking", tmp_path)


@pytest.mark.parametrize("version", ["released", "today"])
def test_a_script_for_the_released_cli_works_with_todays_services(todays_services, versions, tmp_path, version):
    stack, project = todays_services, f"{version}-cli"

    def cli(*arguments, **options):
        return stack.json_from_cli(versions[version], *arguments, project=project, **options)

    held, other = site(tmp_path, f"{project}-1", held=True), site(tmp_path, f"{project}-2")
    first = cli("publish", held, "--no-wait", "--label", "tenant=acme", "--request-id", "first")
    assert first["status"] == "started"
    refused = cli("publish", other, "--no-wait", exit_code=6)
    assert (refused["status"], refused["deployment_id"]) == ("already_publishing", first["deployment_id"])
    waiting = cli("publish", other, "--no-wait", "--queue")
    assert cli("cancel", waiting["deployment_id"])["deployment"]["state"] == "DEPLOYMENT_STATE_CANCELLED"
    let_go(stack.data_dir, f"{project}-1")
    assert cli("watch", first["deployment_id"])["status"] == "succeeded"
    assert cli("status")["app"]["live_deployment_id"] == first["deployment_id"]
    assert cli("publish", site(tmp_path, "broken", broken=True), exit_code=3)["status"] == "app_fault"

    cli("vars", "set", "API_KEY=hunter22")
    assert [each["name"] for each in cli("vars", "list")["variables"]] == ["API_KEY"]
    assert cli("publish", server(tmp_path, "server"), "--replace")["url"].startswith(f"http://{project}.localhost")
    assert "serving server with ***" in cli("output")["lines"]

    assert cli("rollback", "--to", first["deployment_id"])["status"] == "succeeded"
    assert cli("rename", f"{project}-renamed")["status"] == "succeeded"
    assert visit(stack.gateway_address, f"{project}-renamed") == f"{project}-1"
    assert cli("history")["deployments"][-1]["labels"] == {"tenant": "acme"}

    cli("register", f"{project}-legacy", "--url", "https://legacy.example.com")
    token = cli("token", "--scope", "watch")["token"]
    assert [app["project_id"] for app in cli("apps", token=token)["apps"]] == [project]
    assert cli("rollback", token=token, exit_code=1)["status"] == "error"
    assert cli("delete", "--yes")["status"] == "succeeded"
    assert visit(stack.gateway_address, f"{project}-renamed") == 404
