from tests.system.console.conftest import browser, console, make_console  # noqa: F401
