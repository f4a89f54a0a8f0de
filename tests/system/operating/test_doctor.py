from urllib.parse import urlsplit

from tests.support.ports import free_address
from tests.support.programs import execute_sql


def findings(result):
    assert "Traceback" not in result.stderr
    return {line[9:22].strip(): (line[:8].strip(), line[23:]) for line in result.stdout.splitlines() if line[0] != " "}


def test_a_sound_set_up_passes(stack):
    result = stack.cli("doctor")
    assert result.returncode == 0, result.stdout
    assert {findings(result)[subject][0] for subject in ("database", "source store", "publish", "orchestrator")} == {
        "ok"
    }


def test_each_fault_gets_its_cure(stack):
    execute_sql(
        stack.database_url, f"ALTER DATABASE {urlsplit(stack.database_url).path[1:]} SET synchronous_commit = off"
    )
    wrong = {"token": "x", "orchestrator_token": "x", "source_store": "ftp://x", "gateway_address": free_address()}
    result = stack.cli("doctor", **wrong)
    cures = {
        "database": "synchronous_commit",
        "source store": "SHIPONCE_SOURCE_STORE",
        "publish": "SHIPONCE_TOKEN",
        "orchestrator": "SHIPONCE_ORCHESTRATOR_TOKEN",
        "back end": "gateway",
    }
    assert result.returncode == 1
    for subject, cure in cures.items():
        verdict, message = findings(result)[subject]
        assert verdict == "problem" and cure in message
    assert "SHIPONCE_HEARTBEAT_SECONDS" in findings(stack.cli("doctor", heartbeat_seconds="x"))["settings"][1]
    verdict, message = findings(stack.cli("doctor", backend="kubernetes"))["back end"]
    assert verdict == "problem" and "SHIPONCE_KUBERNETES_REGISTRY" in message
