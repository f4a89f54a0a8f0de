import pytest

from shiponce.orchestrator.app_domains import own_domains
from shiponce.orchestrator.settings import OrchestratorSettings


@pytest.mark.parametrize(
    ("app_url", "domain"),
    [
        ("", None),
        ("https://{slug}.apps.test", None),
        ("https://{slug}.Sites.example:8443/", "sites.example"),
        ("https://www.app-{slug}-eu.sites.example.", "sites.example"),
        ("https://sites.example/{slug}", "sites.example"),
        ("https://[{slug}", None),
    ],
)
def test_the_domain_of_app_url_is_the_platforms_own_too(app_url, domain):
    settings = OrchestratorSettings(app_domain="apps.test", app_url=app_url)
    assert own_domains(settings) == ["apps.test", *filter(None, [domain])]
