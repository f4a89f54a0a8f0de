"""`make test-apps` runs this file. Its name keeps it out of the other test runs, since it takes a long time."""

import pytest

from tests.apps import harness, language_apps, node_apps

APPS = [*node_apps.APPS, *language_apps.APPS]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("app", APPS, ids=lambda app: app.name)
def test_a_generated_app_is_published_unchanged(app, stack, tmp_path):
    harness.check(app, stack, tmp_path)
