"""An operator's commands, as processes, against the real Publish service."""

from tests.integration.cli.test_commands import shiponce  # noqa: F401 - it is a fixture


async def test_a_customer_from_assignment_to_purge(shiponce):  # noqa: F811
    assert (await shiponce("update", "my-shop", "--tenant", "acme", "--json")).json["app"]["tenant"] == "acme"
    limits = await shiponce("limits", "--tenant", "acme", "--publishes-per-hour", "2", "--apps", "none", "--json")
    assert limits.json["own"] == {"publishes_per_hour": 2, "apps": 0}
    created = (await shiponce("keys", "create", "--tenant", "acme", "--scope", "manage", "--json")).json
    assert created.keys() == {"id", "key"}

    service_token, shiponce.env["SHIPONCE_TOKEN"] = shiponce.env["SHIPONCE_TOKEN"], created["key"]
    await shiponce("publish")
    await shiponce("vars", "set", "KEY=rotated")
    await shiponce("publish")
    refused = (await shiponce("publish", "--json", code=1)).json
    assert (refused["error"], refused["next_action"]["action"]) == ("tenant_limit_reached", "retry")
    assert refused["retry_seconds"] > 0
    shiponce.env["SHIPONCE_TOKEN"] = service_token

    warning = (await shiponce("rollback", "--force", "--reason", "bad deploy")).err
    assert "older values of: KEY" in warning
    assert not (await shiponce(*warning.partition("run: shiponce ")[2].split())).err

    await shiponce("freeze", "--reason", "a sale")
    assert "a sale" in (await shiponce("publish", code=1)).err
    assert "Suspended my-shop" in (await shiponce("suspend", "--reason", "phishing")).out
    status = (await shiponce("status")).out
    assert "phishing" in status and "offline" in status and "a sale" in status
    assert "suspend succeeded" in (await shiponce("apps", "--state", "suspended", "--tenant", "acme")).out
    assert "Live at" in (await shiponce("resume")).out
    assert len((await shiponce("deployments", "--state", "succeeded", "--json")).json["deployments"]) == 6
    assert "Purged my-shop" in (await shiponce("delete", "--purge", "--yes")).out

    (usage,) = (await shiponce("usage", "--json")).json["usage"]
    assert (usage["tenant"], usage["builds"], usage["stored_bytes"]) == ("acme", 2, 0)
    await shiponce("keys", "revoke", created["id"])
    assert "revoked" in (await shiponce("keys", "list")).out
    audit = (await shiponce("audit", "--project", "my-shop")).out
    assert created["id"] in audit and "bad deploy" in audit and "set='KEY'" in audit and "rotated" not in audit
    assert (await shiponce("rekey", "--json")).json["drop_old_keys_after"]


async def test_an_option_that_may_mean_the_opposite_is_refused(shiponce):  # noqa: F811
    # The first would set every tenant's limit, as after an unset shell variable.
    await shiponce("limits", "--tenant", "", "--apps", "1", code=2)
    assert "`none`" in (await shiponce("limits", "--apps", "0", code=2)).err
