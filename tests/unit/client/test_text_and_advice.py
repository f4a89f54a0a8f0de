"""Safe text, default names and next actions."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiponce import client
from shiponce.client import AlreadyPublishing, Deployment, Outcome, Started, name_for, next_action, safe_text
from shiponce.client.naming import slug_for
from shiponce.rpc.fields import check_id, check_slug
from shiponce.v1.deployment_pb2 import Operation

REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[1;31merror\x1b[0m", "error"),
        ("\x1b]0;title\x07a\x1b]8;;http://x\x1b\\b", "ab"),
        ("\x9b2Ja\x1bcb", "ab"),
        ("a\rb\nc\td", "a b c   d"),
        ("a\x00\x08\u202eb\x1b", "a���b�"),
        ("naïve 日本語 👩‍💻 שלום", "naïve 日本語 👩‍💻 שלום"),
    ],
)
def test_safe_text(text, shown):
    assert safe_text(text) == shown


def test_no_character_that_drives_a_terminal_survives():
    for character in map(chr, range(0x10000)):
        for kept in safe_text(character):
            assert unicodedata.category(kept) not in ("Cc", "Cs", "Zl", "Zp")
            assert unicodedata.bidirectional(kept) not in REORDERING


@given(st.text("\x1b[]\\\x07\x9b\x9c\x9d;0mP\r"))
def test_removing_one_sequence_never_forms_another(text):
    assert not re.search(r"[\x00-\x1f\x7f-\x9f]", safe_text(text))


@pytest.mark.parametrize(
    "path", ["My Shop", "/x/my_shop/", "my-shop.tar.gz", "My.Shop.ZIP", "my-shöp/dist", "my-shop/a/.."]
)
def test_a_path_suggests_a_name(path):
    assert name_for(path) == "my-shop"


@given(st.text())
def test_any_name_gives_a_valid_id_and_slug(name):
    check_id("project_id", slug_for(name))
    check_slug("slug", slug_for(name))


def test_names_in_other_scripts_stay_apart():
    assert len({slug_for(name) for name in ("магазин", "блог", "商店 2", "博客 2", "x" * 70, "x" * 71)}) == 6


def deployment(state, kind=None, **fields):
    failure = {"kind": f"FAILURE_KIND_{kind}"} if kind else None
    return Deployment(state=f"DEPLOYMENT_STATE_{state}", failure=failure, **fields)


@pytest.mark.parametrize(
    ("subject", "action"),
    [
        (Started(deployment("BUILDING")), "wait"),
        (Started(deployment("SUCCEEDED")), "done"),
        (AlreadyPublishing("dep-1", True), "wait"),
        (AlreadyPublishing("dep-1", False), "wait_then_publish"),
        (Outcome(deployment("SUCCEEDED"), True), "done"),
        (Outcome(deployment("SUCCEEDED"), False), "publish_again"),
        (Outcome(deployment("FAILED", "BUILD"), False), "publish_again"),
        *(
            (deployment("FAILED", "PLATFORM", operation=f"OPERATION_{name}"), "retry")
            for name in ("ROLLBACK", "RENAME", "DELETE")
        ),
        (deployment("QUEUED"), "wait"),
        (deployment("RELEASING"), "wait"),
        (deployment("FAILED", "BUILD"), "fix_source"),
        (deployment("FAILED", "UNHEALTHY"), "fix_source"),
        (deployment("FAILED", "PLATFORM"), "publish_again"),
        (deployment("FAILED", "ABANDONED", replaced_by="dep-2"), "follow_replacement"),
        (deployment("CANCELLED", replaced_by="dep-2"), "follow_replacement"),
        (deployment("CANCELLED"), "stop"),
        (client.SlugTaken(), "choose_slug"),
        (client.AlreadyExists(), "fix_request"),
        (client.LogExpired(), "read_status"),
        (client.Unauthenticated(), "get_token"),
        (client.Unavailable(), "retry"),
        (client.InternalError(), "stop"),
        (client.BadSource(), "fix_source"),
        (client.ShiponceError(), "fix_request"),
    ],
)
def test_next_action(subject, action):
    assert next_action(subject).action == action


@pytest.mark.parametrize("same_inputs", [True, False])
def test_a_refused_caller_is_given_the_running_id_and_told_not_to_edit_or_retry(same_inputs):
    sentence = next_action(AlreadyPublishing("dep-1", same_inputs)).sentence
    assert "dep-1" in sentence and "Do not edit files and do not retry" in sentence


@pytest.mark.parametrize(("asked", "action"), [("PUBLISH", "publish_again"), ("PROMOTE", "retry"), ("PREVIEW", "stop")])
def test_another_callers_preview_that_was_cut_off_stops_only_previews(asked, action):
    cut_off = deployment("FAILED", "PLATFORM", operation="OPERATION_PREVIEW")
    cut_off.failure.release_step_cut_off = True
    assert next_action(Outcome(cut_off, False, Operation.Value(f"OPERATION_{asked}"))).action == action
    assert "live app and its data folder were not touched" in next_action(Outcome(cut_off, True)).sentence


@pytest.mark.parametrize(
    ("operation", "remedy"),
    [
        ("ADD_DOMAIN", "free it first"),
        ("PREVIEW", "remove some"),
        ("IMPORT_DATA", "import nothing"),
        ("PUBLISH", "another slug"),
        ("RENAME", "another slug"),
    ],
)
def test_a_platform_failure_that_would_recur_has_its_remedy_before_the_retry(operation, remedy):
    sentence = next_action(deployment("FAILED", "PLATFORM", operation=f"OPERATION_{operation}")).sentence
    first, otherwise = sentence.split("Otherwise")
    assert remedy in first and "again" in otherwise
