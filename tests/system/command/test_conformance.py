import pytest

from shiponce.orchestrator.conformance import (
    AdminConformance,
    BackendConformance,
    DomainConformance,
    PreviewConformance,
)

# The hosting is a folder. It has a file with the page of each slug and preview, and a link to one for each domain.
ROUTE = (
    'for host in $SHIPONCE_DOMAINS; do ln -sf "${SHIPONCE_SLUG:-none}" "$host"; done && '
    "rm -f $SHIPONCE_OLD_SLUGS $SHIPONCE_OLD_DOMAINS"
)
COPY = 'cp "$SHIPONCE_SOURCE_DIR/public/index.html" .new && mv .new "$SHIPONCE_SLUG"'
COMMANDS = {
    "build_command": 'cd "$SHIPONCE_SOURCE_DIR" && KEY=$SHIPONCE_VAR_KEY MODE=$SHIPONCE_VAR_MODE sh build.sh',
    "release_command": f"{COPY} && {ROUTE}",
    "remove_command": f'rm -f "$SHIPONCE_SLUG" && {ROUTE}',
    "suspend_command": f'echo unavailable > .new && mv .new "$SHIPONCE_SLUG" && {ROUTE}',
    "preview_command": f'touch "$SHIPONCE_SLUG.noindex" && {COPY} && {ROUTE}',
    "remove_preview_command": 'rm -f "$SHIPONCE_SLUG" "$SHIPONCE_SLUG.noindex"',
    "domains_command": ROUTE,
}


class TestCommand(BackendConformance, AdminConformance, PreviewConformance, DomainConformance):
    @pytest.fixture
    def settings(self, configure):
        return configure(**COMMANDS)

    @pytest.fixture
    def visit(self, host):
        async def visit(slug):
            return (host / slug).read_text() if (host / slug).exists() else None

        return visit

    @pytest.fixture
    def visit_host(self, visit):
        return visit

    @pytest.fixture
    def is_suspended(self, visit):
        async def is_suspended(slug):
            return await visit(slug) == "unavailable\n"

        return is_suspended

    @pytest.fixture
    def is_noindex(self, visit):
        async def is_noindex(name):
            return await visit(f"{name}.noindex") is not None

        return is_noindex
