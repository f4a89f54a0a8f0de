"""A kubelet that has lost track of a restarted container answers with its own error in place of the log."""

import pytest

from shiponce.orchestrator.kubernetes import app_output
from shiponce.orchestrator.kubernetes.api import ClusterUnavailable

POD = {"metadata": {"name": "pod"}}
ERROR = b"unable to retrieve container logs for containerd://aeb6"


class Logs:
    """Gives these answers in turn, and then repeats the last one."""

    def __init__(self, *answers):
        self._answers = list(answers)

    async def log(self, pod, **parameters):
        answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        yield answer[:10]
        yield answer[10:]


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(app_output, "_LOG_PAUSE_SECONDS", 0)


async def test_the_log_is_read_again_until_the_kubelet_finds_it():
    assert await app_output.output_of(Logs(ERROR, ERROR, b"no database\n"), POD, [], 10) == ["no database"]


async def test_the_kubelets_error_is_never_shown_as_the_apps_output():
    with pytest.raises(ClusterUnavailable, match="could not read its output"):
        await app_output.output_of(Logs(ERROR), POD, [], 10)


async def test_an_app_may_print_the_same_words():
    assert await app_output.output_of(Logs(ERROR + b"\n"), POD, [], 10) == [ERROR.decode()]
