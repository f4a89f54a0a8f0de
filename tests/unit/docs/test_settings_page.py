"""docs/settings.md lists every setting that the code reads, once, with the default that the code has."""

import importlib
import re

import pytest

from shiponce.client import Tls
from shiponce.client.target import find_target
from shiponce.settings import Settings
from tests.support.paths import REPOSITORY

SOURCE = REPOSITORY / "services"
PAGE = (REPOSITORY / "docs" / "settings.md").read_text()
ROWS = re.findall(r"^\| `SHIPONCE_(\w+)` \| (.*?) \|", PAGE, re.MULTILINE)
# A default that starts with code is a value that can be set. Any other is described in words, and gives None here.
DOCUMENTED = {name: cell.split("`")[1] if cell.startswith("`") else None for name, cell in ROWS}

# Read straight from the environment, by code that must not import the services' settings classes.
READ_DIRECTLY = {
    "CACHE_DIR",
    "PROJECT",
    "RECONNECT_SECONDS",
    "RETRY_SECONDS",
    "TLS_CA_FILE",
    "TLS_CLIENT_CERT_FILE",
    "TLS_CLIENT_KEY_FILE",
}
# Not settings: shiponce sets these itself, for processes that it starts.
SET_BY_SHIPONCE = {"INSTANCE", "JOB_ID", "KEEPER_KEY", "ORDER", "RESULT_FILE", "URL_FILE", "VARIABLES_FILE"}
SET_BY_SHIPONCE |= {"BUILD_LIMITS", "CACHE_FROM", "CACHE_TO", "PULL_AUTH_FILE", "REGISTRY_MIRRORS"}


def settings_classes():
    """`Settings` and every class derived from it. Each is in a module named `settings`."""
    for path in SOURCE.rglob("settings.py"):
        module = importlib.import_module(".".join(path.relative_to(SOURCE).with_suffix("").parts))
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, Settings) and value.__module__ == module.__name__:
                yield value


# Each field with the class that declares it. Two classes may declare the same name.
FIELDS = [
    (settings, name)
    for settings in settings_classes()
    for name in settings.model_fields
    if settings is Settings or name not in Settings.model_fields
]


def test_the_page_has_one_row_for_each_setting_and_no_other():
    in_code = {name.upper() for _, name in FIELDS} | READ_DIRECTLY
    assert sorted(name for name, _ in ROWS) == sorted(in_code)


def test_every_variable_that_the_code_names_is_on_the_page():
    """Finds a new setting that is read from the environment without a settings class."""
    code = "\n".join(path.read_text() for path in SOURCE.rglob("*.py"))
    named = set(re.findall(r"SHIPONCE_([A-Z0-9_]*[A-Z0-9])\b", code))
    assert named - SET_BY_SHIPONCE - DOCUMENTED.keys() == set()


@pytest.mark.parametrize(("settings", "name"), FIELDS, ids=[f"{each.__name__}.{name}" for each, name in FIELDS])
def test_setting_the_documented_default_changes_nothing(settings, name, monkeypatch):
    documented, default = DOCUMENTED[name.upper()], getattr(settings(), name)
    if documented is None:
        is_computed = settings.model_fields[name].default_factory is not None
        assert is_computed or default in (None, "", [], {}), f"The page does not give the default, {default!r}"
    else:
        monkeypatch.setenv(f"SHIPONCE_{name.upper()}", documented)
        assert getattr(settings(), name) == default


def test_the_defaults_of_clients():
    def target():
        return find_target("127.0.0.1:1", "token", retry_seconds=None, reconnect_seconds=None, has_channel=False)

    assert target().retry_seconds == float(DOCUMENTED["RETRY_SECONDS"])
    assert target().reconnect_seconds == float(DOCUMENTED["RECONNECT_SECONDS"])
    assert Tls.from_environment() == Tls(ca_file=None, cert_file=None, key_file=None, allow_plaintext=False)
    assert {name for name in READ_DIRECTLY if DOCUMENTED[name]} == {"RETRY_SECONDS", "RECONNECT_SECONDS"}
