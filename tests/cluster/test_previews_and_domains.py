"""A change is previewed, promoted with its release step, and served at a custom domain."""

import json
from urllib.parse import urlsplit

from shiponce.v1.domains_pb2 import CERTIFICATE_STATE_NOT_MANAGED, DOMAIN_STATE_ACTIVE
from tests.cluster import apps
from tests.cluster.platform import APPS, PATIENCE
from tests.support.waiting import until

# Kubernetes would put the variable's value in place of $(MODE), were it not escaped. For a shell it is a command.
RELEASE_STEP = 'MODE() { cat page; }; echo "step $MODE ${KEY:-no-key} $(MODE)"; test "$MODE" != fail'


def test_a_preview_is_promoted_and_served_at_a_custom_domain(platform, project):
    client, domain = platform.client, f"{project}.custom.test"
    assert platform.publish(project, apps.site("old")).outcome == "SUCCEEDED"
    client.update_variables(project, {"KEY": "hunter22"})
    client.update_variables(project, {"MODE": "trial"}, unmasked=True)
    files = apps.server("new")
    files["shiponce.toml"] += f"release = {json.dumps(RELEASE_STEP)}\n"

    preview = platform.ended(client.preview(project, platform.upload(files)))
    assert preview.outcome == "SUCCEEDED" and "step trial no-key new" in preview.log
    preview_id, preview_host = preview.deployment.id, urlsplit(preview.deployment.url).hostname
    page = platform.get_host(preview_host)
    assert page.text == "new" and "noindex" in page.headers["X-Robots-Tag"]
    assert platform.get(project).text == "old"

    client.update_variables(project, {"MODE": "fail"}, unmasked=True)
    failed = platform.ended(client.promote(project, preview_id))
    assert failed.outcome == "UNHEALTHY" and "exit code 1" in failed.message and "step fail *** new" in failed.log
    assert not failed.deployment.failure.release_step_cut_off and platform.get(project).text == "old"

    client.update_variables(project, {"MODE": "live"}, unmasked=True)
    promoted = platform.ended(client.promote(project, preview_id))
    assert promoted.outcome == "SUCCEEDED" and promoted.log.count("step live *** new") == 1
    assert "Pushing the image" not in promoted.log
    page = platform.get(project)
    assert page.text == "new" and "X-Robots-Tag" not in page.headers

    assert platform.get_host(domain).status_code == 404
    assert platform.ended(client.add_domain(project, domain)).outcome == "SUCCEEDED"
    assert platform.get_host(domain).text == "new"
    (listed,) = client.list_domains(project)
    assert (listed.host, listed.state) == (domain, DOMAIN_STATE_ACTIVE)
    assert listed.certificate.state == CERTIFICATE_STATE_NOT_MANAGED  # This cluster has no cert-manager.

    assert platform.ended(client.delete(project)).outcome == "SUCCEEDED"
    assert (platform.get_host(domain).status_code, platform.get_host(preview_host).status_code) == (404, 404)
    until(lambda: not platform.objects(APPS, "pods", project), PATIENCE, interval=1)
