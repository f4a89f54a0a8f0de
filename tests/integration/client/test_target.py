import json

import pytest

from shiponce.client import Client, ConfigurationError, Unavailable, next_action
from shiponce.client.target import find_target

DEV, OTHER = "127.0.0.1:1", "127.0.0.1:2"


@pytest.fixture(autouse=True)
def dev_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIPONCE_DATA_DIR", str(tmp_path))
    (tmp_path / "dev.json").write_text(json.dumps({"address": DEV, "token": "dev"}))
    return tmp_path / "dev.json"


def found(address=None, token=None, has_channel=False):
    target = find_target(address, token, None, None, has_channel)
    return target.address, dict(target.metadata).get("authorization")


def test_arguments_come_before_the_environment_and_that_before_dev(monkeypatch):
    assert found() == found(DEV) == (DEV, "Bearer dev")
    monkeypatch.setenv("SHIPONCE_TOKEN", "set\r\n")
    assert found() == (DEV, "Bearer set")
    monkeypatch.setenv("SHIPONCE_PUBLISH_ADDRESS", OTHER)
    assert found() == (OTHER, "Bearer set")
    assert found(DEV, "given") == (DEV, "Bearer given")


def test_the_token_of_dev_is_never_sent_to_another_address():
    with pytest.raises(ConfigurationError, match="Set SHIPONCE_TOKEN"):
        found(OTHER)
    assert found(has_channel=True)[1] is None


def test_an_empty_token_is_never_swapped_for_a_stronger_one(monkeypatch):
    monkeypatch.setenv("SHIPONCE_TOKEN", "service")
    assert found(token="") == (DEV, None)


def test_without_a_usable_dev_it_says_what_to_do(dev_file):
    dev_file.write_text("[")
    with pytest.raises(ConfigurationError, match="Restart `shiponce dev`"):
        Client()
    dev_file.unlink()
    with pytest.raises(Unavailable, match="Start `shiponce dev`") as missing:
        Client()
    assert next_action(missing.value).action == "fix_request"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PUBLISH_ADDRESS", "http://localhost", "host:port"),
        ("TOKEN", "tökén", "ASCII"),
        ("RETRY_SECONDS", "soon", "number of seconds"),
        ("RECONNECT_SECONDS", "nan", "number of seconds"),
        ("TLS_CA_FILE", "missing.pem", "missing.pem"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv("SHIPONCE_TOKEN", "token")
    monkeypatch.setenv(f"SHIPONCE_{name}", value)
    with pytest.raises(ConfigurationError, match=message):
        Client()
