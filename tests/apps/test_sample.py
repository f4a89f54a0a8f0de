"""The few generated apps that are quick enough for every run of the tests."""

import pytest

from tests.apps import every_app, harness


@pytest.mark.timeout(900)
@pytest.mark.parametrize("app", [app for app in every_app.APPS if app.quick], ids=lambda app: app.name)
def test_a_generated_app_is_published_unchanged(app, stack, tmp_path):
    harness.check(app, stack, tmp_path)
