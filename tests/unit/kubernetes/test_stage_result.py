import json

from shiponce.orchestrator.kubernetes.builder import StageResult

RELEASED_FIELDS = {"lines", "message", "apps_fault", "health_path", "image"}


def test_newer_fields_arrive_in_a_result_that_a_released_orchestrator_accepts():
    result = StageResult(lines=2, image="image", port=3000, runs_in_shell=False)
    assert StageResult.from_json(result.to_json()) == result
    assert json.loads(result.to_json()).keys() == RELEASED_FIELDS


def test_a_failure_keeps_its_message():
    assert json.loads(StageResult(message="It failed.", port=3000).to_json())["message"] == "It failed."


def test_a_released_builders_image_is_taken_to_run_in_a_shell():
    assert StageResult.from_json('{"lines": 1, "message": "", "image": "image"}').runs_in_shell
