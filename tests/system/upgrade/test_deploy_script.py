"""A deploy script written for the release's `command` back end goes on through an upgrade, and works after it."""

from tests.support.waiting import until
from tests.system.upgrade.sample_apps import site

DEPLOY_SCRIPT = """
set -eu
cd "$(dirname "$0")"
echo "$SHIPONCE_STEP $SHIPONCE_DEPLOYMENT_ID" >> runs
case $SHIPONCE_STEP in
build)
  cp "$SHIPONCE_SOURCE_DIR/index.html" "$SHIPONCE_ARTIFACT_DIR/page" ;;
release)
  while [ -e hold ]; do sleep 0.05; done
  echo "$(cat "$SHIPONCE_ARTIFACT_DIR/page") $SHIPONCE_VAR_API_KEY $SHIPONCE_LABEL_TENANT" > "$SHIPONCE_SLUG.page"
  for old in $SHIPONCE_OLD_SLUGS; do rm "$old.page"; done ;;
remove)
  rm "$SHIPONCE_SLUG.page" ;;
esac
"""


def test_a_running_release_command_is_followed_to_its_end_and_can_be_rolled_back(running_stack, in_place, tmp_path):
    script, hold, runs = tmp_path / "deploy.sh", tmp_path / "hold", tmp_path / "runs"
    script.write_text(DEPLOY_SCRIPT)
    settings = {f"{step}_command": f"sh '{script}'" for step in ("build", "release", "remove")}
    settings |= {"backend": "command", "app_url": "https://{slug}.example.com"}

    def pages():
        return {page.stem: page.read_text().strip() for page in tmp_path.glob("*.page")}

    with running_stack(publish=in_place, orchestrator=in_place, **settings) as stack, stack.client() as client:
        client.update_variables("shop", {"API_KEY": "hunter22"})
        first = client.publish("shop", site(tmp_path, "one"), slug="shop", labels={"tenant": "a"})
        assert client.follow(first).succeeded
        hold.touch()
        second = client.publish("shop", site(tmp_path, "two"), labels={"tenant": "b"})
        until(lambda: f"release {second.deployment_id}" in runs.read_text())

        stack.upgrade(in_place)
        hold.unlink()

        assert client.follow(second, timeout=120).succeeded
        assert runs.read_text().count(f"release {second.deployment_id}") == 1
        assert pages() == {"shop": "two hunter22 b"}
        assert client.follow(client.rollback("shop")).succeeded
        assert client.follow(client.rename("shop", "store")).succeeded
        assert pages() == {"store": "one hunter22 a"}
        assert client.follow(client.delete("shop")).succeeded
        assert pages() == {}
