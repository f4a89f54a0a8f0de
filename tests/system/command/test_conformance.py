import pytest

from shiponce.orchestrator.conformance import AdminConformance, BackendConformance

BUILD = 'cd "$SHIPONCE_SOURCE_DIR" && KEY=$SHIPONCE_VAR_KEY MODE=$SHIPONCE_VAR_MODE sh build.sh'
RELEASE = 'cp "$SHIPONCE_SOURCE_DIR/public/index.html" .new && mv .new "$SHIPONCE_SLUG" && rm -f $SHIPONCE_OLD_SLUGS'
REMOVE = 'rm -f "$SHIPONCE_SLUG" $SHIPONCE_OLD_SLUGS'
SUSPEND = 'echo unavailable > .new && mv .new "$SHIPONCE_SLUG" && rm -f $SHIPONCE_OLD_SLUGS'


class TestCommand(BackendConformance, AdminConformance):
    @pytest.fixture
    def settings(self, configure):
        return configure(build_command=BUILD, release_command=RELEASE, remove_command=REMOVE, suspend_command=SUSPEND)

    @pytest.fixture
    def visit(self, host):
        async def visit(slug):
            return (host / slug).read_text() if (host / slug).exists() else None

        return visit

    @pytest.fixture
    def is_suspended(self, visit):
        async def is_suspended(slug):
            return await visit(slug) == "unavailable\n"

        return is_suspended
