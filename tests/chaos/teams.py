"""The people and agents who work on one app. They act in rounds, and a round is over when its deployments are."""

import asyncio
import time
import uuid
from functools import partial

from tests.chaos import edits
from tests.chaos.credentials import REVOKE_SECONDS
from tests.chaos.history import SERVICE
from tests.chaos.world import PATIENCE_SECONDS, TTL_SECONDS

SHARED_SLUGS = ("shared-a", "shared-b", "shared-c")
SHARED_DOMAINS = ("domain-a.test", "domain-b.test", "domain-c.test")
POLICIES = ("reject", "queue", "replace")
REGIONS = ("", "eu", "us", None, None)  # None keeps the label.
# An app stays suspended for long enough that a visitor is likely to come by.
SUSPENDED_SECONDS = 1


class Team:
    def __init__(self, project, callers, history, random, runs_processes):
        self.project, self.slugs = project, (project, f"{project}-new")
        self._callers, self._history, self._random, self._runs_processes = callers, history, random, runs_processes
        self._has_slug = False
        self._key = None
        self._previews = []  # The ids that callers were given. Many have failed or gone.
        self._awaited = set()

    async def work(self, is_done):
        rounds = {self._publish: 8, self._press_at_once: 3, self._race: 5, self._insist: 3, self._cancel: 2}
        rounds |= {self._roll_back: 2, self._rename: 1.5, self._delete: 0.5}
        rounds |= {self._suspend: 1.5, self._force: 2, self._resume: 0.5, self._revoke: 0.5}
        rounds |= {
            self._preview_and_promote: 4,
            self._race_previews: 2,
            self._remove_preview: 1,
            self._change_domain: 2,
        }
        # Even a short run needs the operator's actions, so each team begins with one. A rollback needs two releases.
        operator_round = self._random.choice([self._suspend, self._force, self._revoke])
        first_rounds = [
            self._create_key,
            self._publish,
            self._publish,
            self._preview_and_promote,
            self._add_domain,
            operator_round,
        ]
        while not is_done():
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    [chosen] = self._random.choices(list(rounds), list(rounds.values()))
                    await (first_rounds.pop(0) if first_rounds else chosen)()
            except TimeoutError:
                self._history.given_up += self._awaited or [f"a request for {self.project}"]

    async def _publish(self, policy="reject", source=None, **details):
        await self._follow(await self._start(policy, source, **details))

    async def _press_at_once(self):
        """The same edit from three places, of which two are one request, sent twice. The third packs it anew."""
        edit, archive = self._choose_edit()
        sources = [await self._callers.upload(edit, each) for each in (archive, edits.repacked(archive))]
        policy, slug = self._random.choice(POLICIES), self._slug()
        twin = {"source": sources[0], "request_id": str(uuid.uuid4()), "region": self._random.choice(REGIONS)}
        third = {"source": sources[1], "region": self._random.choice([twin["region"], None])}
        await _together(self._publish(policy, slug=slug, **details) for details in (twin, twin, third))

    async def _race(self):
        others = [self._publish(self._random.choice(POLICIES)) for _ in range(self._random.randint(2, 3))]
        if self._random.random() < 0.3:
            others.append(self._random.choice([self._roll_back, self._rename, self._delete, self._cancel])())
        if self._random.random() < 0.3:
            others.append(self._random.choice([self._preview, self._promote, self._change_domain])())
        if self._random.random() < 0.15:
            others.append(self._random.choice([self._take_down, self._force_rollback])())
        await _together(self._soon(other) for other in others)

    async def _insist(self):
        """Publishes over and over while it is refused, and so meets a claim in the moment after it has expired."""
        slow = edits.built(self._callers.name("edit"), 1, pause=self._random.choice([0, 0.2, TTL_SECONDS]))
        first, source = await self._start("reject", await self._callers.upload(*slow)), await self._edit()
        while (second := await self._start("reject", source)).answer == "refused":
            await asyncio.sleep(TTL_SECONDS / 10)
        await _together([self._follow(first), self._follow(second)])

    async def _cancel(self):
        call = await self._start("queue")
        if call.deployment:
            cancel = self._callers.request("cancel", self.project, deployment=call.deployment, **self._who())
            await _together([self._follow(call), self._soon(cancel)])

    async def _roll_back(self):
        await self._follow(await self._callers.request("rollback", self.project, **self._who()))

    async def _rename(self):
        await self._follow(await self._callers.request("rename", self.project, slug=self._new_slug(), **self._who()))

    async def _delete(self):
        await self._follow(await self._callers.request("delete", self.project))
        self._has_slug = False

    async def _preview(self, source=None):
        details = {"source": source or await self._edit(), "policy": self._random.choice(POLICIES), **self._who()}
        details |= {"slug": self._new_slug(), "region": self._random.choice(REGIONS)}
        call = await self._callers.request("preview", self.project, **details)
        if call.answer in ("accepted", "joined"):
            self._previews.append(call.deployment)
        await self._follow(call)

    async def _preview_and_promote(self):
        await self._preview()
        await self._promote()

    async def _race_previews(self):
        """The same files are previewed twice, and may also be published, which must not be taken for the same."""
        source = await self._edit()
        third = self._random.choice([self._preview, self._promote, partial(self._publish, "queue", source)])
        await _together(self._soon(each) for each in (self._preview(source), self._preview(source), third()))

    async def _promote(self):
        await self._act_on_preview("promote", self._previews[-1:] * 3 + self._previews[-3:])

    async def _remove_preview(self):
        await self._act_on_preview("remove_preview", self._previews[-2:])

    async def _act_on_preview(self, method, choices):
        if choices:
            target = self._random.choice(choices)
            await self._follow(await self._callers.request(method, self.project, target=target, **self._who()))

    async def _add_domain(self):
        await self._change_domain("add_domain")

    async def _change_domain(self, method=None):
        method, host = (
            method or self._random.choice(["add_domain", "remove_domain"]),
            self._random.choice(SHARED_DOMAINS),
        )
        await self._follow(await self._callers.request(method, self.project, target=host))

    async def _suspend(self):
        await self._during_other_work(self._take_down)

    async def _force(self):
        await self._during_other_work(self._force_rollback)

    async def _during_other_work(self, action):
        """A publish gives the operator a build to end. The others start in RELEASING, and so must be waited for."""
        method = self._random.choices(["publish", "rollback", "delete"], [5, 4, 1])[0]
        first = await (self._start("queue") if method == "publish" else self._callers.request(method, self.project))
        await _together([self._follow(first), action(), self._soon(self._publish("replace"))])

    async def _force_rollback(self):
        """Others then try to displace it, which only a suspend may do."""
        call = await self._callers.request("rollback", self.project, policy="force")
        others = [self._publish("replace"), self._try_to_cancel(call)]
        if self._random.random() < 0.25:
            others.append(self._take_down())
        await _together([self._follow(call), *others])

    async def _take_down(self):
        """Suspends the app, tries to change it meanwhile, and then resumes or deletes it."""
        call = await self._callers.request("suspend", self.project, policy="force")
        await _together([self._follow(call), self._try_to_cancel(call), self._publish(self._random.choice(POLICIES))])
        forced = self._callers.request("rollback", self.project, policy="force")
        await _together([self._roll_back(), self._rename(), forced, asyncio.sleep(SUSPENDED_SECONDS)])
        if self._random.random() < 0.2:
            await self._delete()
        await _together([self._resume(), self._soon(self._publish("queue"))])

    async def _resume(self):
        while (call := await self._callers.request("resume", self.project)).answer == "refused":
            await self._follow(call)
        await self._follow(call)

    async def _try_to_cancel(self, call):
        if call.deployment:
            await self._callers.request("cancel", self.project, deployment=call.deployment)

    async def _create_key(self):
        self._key = await self._callers.create_key(self.project)

    async def _revoke(self):
        """Uses the key on every replica before it is revoked, meanwhile, and until every replica must refuse it."""
        key, source = self._key, await self._edit()

        async def use():
            details = {"source": source, "slug": self._slug(), "policy": "queue", "credential": key}
            await self._callers.request_everywhere("read", self.project, credential=key)
            return await self._callers.request_everywhere("publish", self.project, **details)

        calls = await use()
        await _together([self._callers.revoke_key(key), use()])
        while time.time() <= self._history.revocations[key].ended + REVOKE_SECONDS:
            calls += await use()
            await asyncio.sleep(REVOKE_SECONDS / 10)
        calls += await use()
        await _together([self._create_key(), *map(self._follow, calls)])

    def _who(self):
        return {"credential": self._random.choice([SERVICE, self._key])}

    async def _start(self, policy, source=None, **details):
        details.setdefault("slug", self._slug())
        details.setdefault("region", self._random.choice(REGIONS))
        details |= self._who()
        source = source or await self._edit()
        call = await self._callers.request("publish", self.project, source=source, policy=policy, **details)
        self._has_slug = bool(call.deployment)
        return call

    async def _follow(self, call):
        if call.deployment:
            self._awaited.add(call.deployment)
            await self._callers.watch(call.deployment)
            self._awaited.discard(call.deployment)

    async def _edit(self):
        return await self._callers.upload(*self._choose_edit())

    def _choose_edit(self):
        return edits.choose(self._random, self._callers.name("edit"), self._runs_processes)

    def _slug(self):
        return "" if self._has_slug and self._random.random() < 0.97 else self._new_slug()

    def _new_slug(self):
        return self._random.choice([*self.slugs, self._random.choice(SHARED_SLUGS)])

    async def _soon(self, action):
        try:
            await asyncio.sleep(self._random.choice([0, 0, 0.02, 0.1]))
            await action
        finally:
            action.close()


async def _together(actions):
    async with asyncio.TaskGroup() as group:
        for action in actions:
            group.create_task(action)
