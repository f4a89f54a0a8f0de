"""Previews, variables, domains, data, keys and settings in a browser, each only for a credential that may use it."""

import re

from playwright.async_api import expect

from tests.support.archives import tar
from tests.system.console.tabs import button, choose, confirm, link, notice, nth_deployment, open_tab, shows


def rows(tab):
    return tab.locator(".rows > li")


async def test_a_preview_key_proposes_and_a_person_promotes(console, browser, orchestrator, replica, sdk, site):
    live = await replica.deploy()
    key = await replica.with_key("PREVIEW", project_id="shop")
    tab = await open_tab(browser, f"{console.url}/apps/shop", key.secret)
    await choose(tab, site)
    await tab.get_by_label("Build without the cache").check()
    await expect(tab.get_by_text("files of earlier builds are no longer served")).to_be_visible()
    await button(tab, "Create preview").click()
    preview = await replica.ended((await nth_deployment(sdk, "shop", 2)).id)
    assert (preview.source, preview.no_cache) == (await sdk.upload(site), True)
    await expect(notice(tab, "It is not live").get_by_role("link")).to_have_attribute("href", preview.url)
    await expect(tab.locator(".page-head a.site")).to_have_attribute("href", live.url)
    await expect(tab.locator(".history li").filter(has=tab.get_by_text("Live", exact=True))).to_contain_text(
        live.id[-7:]
    )
    await expect(tab.get_by_role("button", name=re.compile("^(Publish|Promote|Roll back)"))).to_have_count(0)

    orchestrator.hold_builds = True
    publish = await replica.publish(source="v3")
    await shows(tab, publish.id, "building")
    await expect(button(tab, "Cancel deployment")).to_have_count(0)
    orchestrator.let_go()
    await replica.ended(publish.id)
    await replica.UpdateVariables(project_id="shop", set=[{"name": "KEY", "value": "secret"}])

    tab = await open_tab(browser, f"{console.url}/apps/shop/previews")
    await expect(rows(tab)).to_contain_text([re.compile("expires in 7 days.*Not live.*Older than the live release")])
    await button(tab, f"Promote {preview.id[-7:]}").click()
    await confirm(tab, "Promote", says="has been published since")
    promoted = await nth_deployment(sdk, "shop", 4)
    assert promoted.restored_deployment_id == preview.id
    await shows(tab, promoted.id, "succeeded")
    await expect(notice(tab, "was promoted")).to_contain_text("did not have the live values of KEY")
    await expect(tab.locator(".history li").first).to_contain_text(re.compile(r"Promote.*sha256:.*\ds · consoleLive"))

    await link(tab, "Previews").click()
    await button(tab, f"Remove {preview.id[-7:]}").click()
    await confirm(tab, "Remove", says="scratch data is erased")
    await expect(tab.get_by_text("There are no previews")).to_be_visible()
    await tab.goto(f"{console.url}/apps/shop?deployment={preview.id}")
    await expect(tab.get_by_text("This preview is no longer served")).to_be_visible()


async def test_a_manage_key_changes_variables_domains_data_and_the_link_name(
    console, browser, cluster, orchestrator, replica, sdk, tmp_path
):
    await replica.deploy()
    key = await replica.with_key("MANAGE", project_id="shop")
    tab = await open_tab(browser, f"{console.url}/apps/shop/variables", key.secret)
    for name in ("OLD", "GONE"):
        await tab.get_by_label("Name").fill(name)
        await tab.get_by_label("Value").fill("first")
        await button(tab, "Save").click()
        await expect(rows(tab).filter(has_text=name)).to_be_visible()
    await button(tab, "Remove GONE").click()
    await confirm(tab, "Remove", says="Its value is lost")

    await expect(rows(tab)).to_have_count(1)
    await tab.get_by_label("Kind").select_option("forPreviews")
    (env := tmp_path / ".env").write_text("A=1\nnot a variable\n")
    await tab.locator("input[type=file]").set_input_files(env)
    await expect(tab.get_by_role("alert")).to_contain_text("Line 2 of .env")
    env.write_text('\ufeffexport OLD="two\\nlines"\r\nPORT=80\r\nNEW=ü # a comment\r\n', encoding="utf-8")
    await tab.locator("input[type=file]").set_input_files(env)
    await confirm(tab, "Import", says=re.compile("values of OLD are lost.*Left out.*PORT"))
    await expect(rows(tab)).to_have_text(["NEWSecretPreviews tooRemove", "OLDSecretPreviews tooRemove"])
    await expect(tab.get_by_label("Kind")).to_have_value("secret")
    given = orchestrator.builds[(await replica.deploy()).id].request.variables
    assert {each.name: each.value for each in given} == {"NEW": "ü", "OLD": "two\nlines"}

    await link(tab, "Domains").click()
    await tab.get_by_label("Domain", exact=True).fill("Shop.Example.com")
    await tab.keyboard.press("Enter")
    await button(tab, "Verify shop.example.com").click()
    await expect(notice(tab, "was not found")).to_be_visible()
    name, value = await tab.locator(".records dl").filter(has_text="TXT").locator("code").all_text_contents()
    cluster.dns.add(name, "TXT", value)
    await button(tab, "Verify shop.example.com").click()
    await expect(rows(tab)).to_contain_text(["Certificate issued"])
    await button(tab, "Remove shop.example.com").click()
    await confirm(tab, "Remove", says="links to it stop working")
    await expect(tab.get_by_text("no custom domains")).to_be_visible()

    orchestrator.data["shop"] = tar(("data/rows.db", b"rows"))
    await link(tab, "Data").click()
    async with tab.expect_download() as waiting:
        await button(tab, "Export").click()
    await (download := await waiting.value).save_as(export := tmp_path / download.suggested_filename)
    assert export.read_bytes() == orchestrator.data["shop"]
    await tab.locator("input[type=file]").set_input_files(export)
    await expect(button(tab, "Replace the data")).to_be_disabled()
    await tab.get_by_label("Type shop to confirm").fill("shop")
    await confirm(tab, "Replace the data", says="A rollback does not undo this")
    await expect(notice(tab, "The data was replaced")).to_be_visible()
    assert list(orchestrator.changes.values())[-1].request.source == await sdk.upload(export)

    await link(tab, "Settings").click()
    await tab.get_by_label("Link name").fill("store")
    await tab.keyboard.press("Enter")
    await confirm(tab, "Rename", says="http://shop.localhost stops working")
    await expect(tab.locator(".page-head a.site")).to_have_attribute("href", "http://store.localhost")
    await link(tab, "Audit log").click()
    await expect(rows(tab).first).to_contain_text(re.compile(f"Rename.*By {key.key_id}"))


async def test_an_operator_makes_keys_restricts_and_deletes(console, browser, orchestrator, replica, sdk):
    first = await replica.deploy()
    await replica.deploy(source="v2")
    tab = await open_tab(browser, f"{console.url}/apps/shop/keys")
    await tab.get_by_label("What it is for").fill("<b>agent</b>")
    await tab.get_by_label("Scope").select_option(label="Preview: also make previews")
    await tab.get_by_label("Expires").select_option("30")
    await button(tab, "Create key").click()
    caller = await replica.with_token(await tab.locator(".copyable code").text_content()).GetCaller()
    await link(tab, "Apps").click()
    await link(tab, "Keys").click()
    await expect(rows(tab)).to_contain_text([re.compile(f"{caller.credential}shop · can preview.*expires in 30 days")])
    await button(tab, "Revoke <b>agent</b>").click()
    await confirm(tab, "Revoke", says="cannot be undone")
    await expect(rows(tab)).to_contain_text(["Revoked"])

    orchestrator.hold_builds = True
    blocker = await replica.publish(source="v3")
    await tab.goto(f"{console.url}/apps/shop")
    await button(tab, f"Roll back to {first.id[-7:]}").click()
    await confirm(tab, "Roll back", says="data, and any migration")
    await button(tab, "Cancel it and roll back").click()
    await shows(tab, (await replica.ended(blocker.id)).replaced_by, "succeeded")

    await link(tab, "Settings").click()
    for action, undo, badge in (("Freeze", "Unfreeze", "Frozen"), ("Suspend", "Resume", "Suspended")):
        await button(tab, action).click()
        await tab.get_by_label("Reason").fill("unpaid")
        await confirm(tab, action)
        await expect(tab.locator(".page-head .badges")).to_contain_text(badge)
        await expect(notice(tab, f"is {badge.lower()}")).to_contain_text("unpaid")
        await expect(tab.locator(".mark.busy")).to_have_count(0)
        await button(tab, undo).click()
        await expect(tab.locator(".page-head .badges")).to_have_text("Live")

    await replica.UpdateVariables(project_id="shop", set=[{"name": "KEY", "value": "secret"}])
    await replica.run("AddDomain", host="shop.example.com")
    orchestrator.data["shop"] = b"x" * 2000
    blocker = await replica.publish(source="v4")
    await button(tab, "Delete").click()
    await tab.get_by_label("Type shop to confirm").fill("shop")
    await confirm(tab, "Delete")
    await expect(notice(tab, "Another deployment came first")).to_be_visible()
    await replica.CancelDeployment(deployment_id=blocker.id)
    await expect(notice(tab, "It has ended now").get_by_role("button")).to_have_text(["Dismiss"])
    for action, losses in (
        ("Delete", r"goes offline.*1 variable.*shop.example.com.*data \(2 kB\) can be exported for 7 days"),
        ("Purge", r"data \(2 kB\) is erased at once.*keys and tokens are revoked"),
    ):
        await button(tab, action).click()
        await tab.get_by_label("Type shop to confirm").fill("shop")
        await tab.get_by_label("Reason").fill("asked for")
        await confirm(tab, action, says=re.compile(losses))
        await expect(notice(tab, f"shop was {action.lower()}d")).to_be_visible()
    assert [each.purge async for each in sdk.deployments("shop")] == [True]
    assert (await replica.ListAuditEntries(project_id="shop")).entries[0].details["reason"] == "asked for"


async def test_each_credential_is_shown_only_what_it_may_use(console, browser, replica):
    await replica.deploy()
    await replica.deploy(source="v2")
    await replica.ended((await replica.preview()).id)
    await replica.run("AddDomain", host="shop.example.com")
    await replica.UpdateVariables(project_id="shop", set=[{"name": "KEY", "value": "secret"}])
    may_preview = {"Choose folder", "Choose archive", "Create preview", "Remove"}
    may_publish = may_preview | {"Publish", "Promote", "Roll back"}
    may_manage = may_publish | {"Save", "Import a .env file", "Add", "Choose an export", "Rename"}
    tab = await browser.new_page()
    for scope, more_sections, expected in [
        ("WATCH", [], set()),
        ("READ", ["Audit log"], set()),
        ("PREVIEW", [], may_preview),
        ("PUBLISH", [], may_publish),
        ("MANAGE", ["Data", "Audit log", "Settings"], may_manage),
    ]:
        key = await replica.with_key(scope, **({} if scope == "READ" else {"project_id": "shop"}))
        await tab.goto(f"{console.url}/apps/shop/keys#token={key.secret}")
        await expect(tab.get_by_text("This page is not available")).to_be_visible()
        sections = ["Deployments", "Previews", "Variables", "Domains", *more_sections]
        await expect(tab.get_by_role("navigation").get_by_role("link")).to_have_text(sections)
        offered = set()
        for section in sections:
            await link(tab, section).click()
            await expect(link(tab, section)).to_have_attribute("aria-current", "page")
            await expect(tab.locator(".skeleton")).to_have_count(0)
            await expect(tab.get_by_role("alert")).to_have_count(0)
            offered |= set(await tab.locator("main button:not(.logs *, .copyable *)").all_inner_texts())
        assert offered == expected, scope
        await button(tab, "Sign out").click()
