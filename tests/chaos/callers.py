"""Calls and watches, each noted in the history. Whatever goes unanswered is tried again on any replica."""

import asyncio
import itertools
import sys
import time

import grpc

from shiponce import client
from shiponce.client.errors import translate
from shiponce.v1.deployment_pb2 import DeploymentState
from shiponce.v1.publish_pb2 import WatchAppRequest, WatchDeploymentRequest
from tests.chaos.history import SERVICE, TERMINAL, Call, Event, Revocation, Watch

# A caller leaves a silent replica after this long, and its call may still take effect.
SILENCE_SECONDS = 4
RETRY_SECONDS = 0.1
STATES = {number: name.removeprefix("DEPLOYMENT_STATE_") for name, number in DeploymentState.items()} | {0: ""}


class Callers:
    def __init__(self, world, random):
        self._world, self._history, self._random = world, world.history, random
        self._metadata = (("authorization", f"Bearer {world.stack.token}"),)
        self._secrets = {SERVICE: world.stack.token}  # by credential
        self._numbers = itertools.count(1)
        self.preview_names = []
        self.deployments = set()  # that callers were given

    def name(self, kind):
        """Unique, and no part of another name."""
        return f"{kind}-{next(self._numbers):07}"

    async def upload(self, edit, archive):
        source = await self._until_answered(lambda sdk: sdk.upload(archive))
        self._history.edits[source.archive_digest] = edit
        return source

    async def create_key(self, project):
        """Returns the key's id, which a call can name as its `credential`."""
        created = await self._until_answered(lambda sdk: sdk.create_key("manage", project_id=project))
        self._secrets[created.key.id] = created.secret
        return created.key.id

    async def revoke_key(self, key_id):
        self._history.revocations[key_id] = Revocation(began := time.time())
        await self._until_answered(lambda sdk: sdk.revoke_key(key_id))
        self._history.revocations[key_id] = Revocation(began, time.time())

    async def _until_answered(self, send):
        while True:
            try:
                async with asyncio.timeout(SILENCE_SECONDS):
                    return await send(self._any().client(self._secrets[SERVICE]))
            except (client.Unavailable, TimeoutError):
                await asyncio.sleep(RETRY_SECONDS)

    async def request_everywhere(self, method, project, **details):
        """Makes a separate request of each replica, and returns the calls that were answered."""
        requests = (self.request(method, project, replica, **details) for replica in self._world.replicas)
        return await asyncio.gather(*requests)

    async def request(self, method, project, replica=None, **details):
        """Tries with one request id until there is an answer, and returns that call."""
        details.setdefault("request_id", self.name("request"))
        while (call := await self.call(replica or self._any(), method, project, **details)).answer == "unknown":
            await asyncio.sleep(RETRY_SECONDS)
        return call

    async def call(self, replica, method, project, source=None, seconds=SILENCE_SECONDS, **details):
        digest = source.archive_digest if source else ""
        call = Call(self.name("call"), method, project, time.time(), source=digest, **details)
        self._history.calls.append(call)
        try:
            async with asyncio.timeout(seconds):
                await self._send(replica.client(self._secrets[call.credential]), call, source)
        except (client.Unavailable, TimeoutError):
            return call
        except client.SlugTaken:
            call.answer = "slug taken"
        except client.DomainTaken:
            call.answer = "domain taken"
        except client.AppSuspended:
            call.answer = "suspended"
        except client.Unauthenticated:
            call.answer = "unauthenticated"
        except (client.FailedPrecondition, client.NotFound, client.InvalidArgument):
            call.answer = "rejected"
        call.ended = time.time()
        return call

    async def _send(self, sdk, call, source):
        who = {"request_id": call.request_id, "requested_by": call.id}
        match call.method:
            case "cancel":
                call.state, call.answer = STATES[(await sdk.cancel(call.deployment)).state], "accepted"
                return
            case "read":
                await sdk.list_variables(call.project)
                call.answer = "read"
                return
            case "rollback":
                result = await sdk.rollback(call.project, force=call.policy == "force", **who)
            case "publish" | "preview":
                labels = {"region": call.region} if call.region else {}
                options = {"on_conflict": call.policy, "labels": labels, "keep_labels": call.region is None}
                options |= {"slug": call.slug} if call.method == "publish" else {"default_slug": call.slug}
                result = await getattr(sdk, call.method)(call.project, source, **options, **who)
            case "promote" | "remove_preview" | "add_domain" | "remove_domain":
                result = await getattr(sdk, call.method)(call.project, call.target, **who)
            case "rename":
                result = await sdk.rename(call.project, call.slug, **who)
            case _:
                result = await getattr(sdk, call.method)(call.project, **who)
        call.deployment, call.same_inputs, call.answer = result.deployment_id, result.same_inputs, "refused"
        if result.started:
            call.answer, call.state = "joined" if result.joined else "accepted", STATES[result.deployment.state]
            if call.method == "preview" and result.deployment_id not in self.deployments:
                self.preview_names.append(result.deployment.route)
            self.deployments.add(result.deployment_id)

    async def watch(self, deployment_id):
        """Follows a deployment to its end, across replicas."""
        after = 0
        while True:
            self._history.watches.append(watch := Watch(deployment_id, after))
            request = WatchDeploymentRequest(deployment_id=deployment_id, after_sequence=after)
            await self._read(self._any().stub.WatchDeployment(request, metadata=self._metadata), watch)
            if watch.events and watch.events[-1].state in TERMINAL:
                watch.ended = time.time()
                return
            after = watch.events[-1].sequence if watch.events else after

    async def watch_app(self, project):
        after = 0
        while True:
            self._history.app_watches.append(watch := Watch(project, after))
            request = WatchAppRequest(project_id=project, after_sequence=after)
            await self._read(self._any().stub.WatchApp(request, metadata=self._metadata), watch)
            after = watch.events[-1].sequence if watch.events else after

    async def _read(self, stream, watch):
        try:
            while (response := await asyncio.wait_for(stream.read(), SILENCE_SECONDS)) is not grpc.aio.EOF:
                for event in response.events:
                    text = event.deployment_id if hasattr(event, "deployment_id") else event.log_line.text
                    state, stamp = STATES[event.state_change.state], event.time.ToMicroseconds() / 1e6
                    watch.events.append(Event(event.sequence, state, sys.intern(text), stamp))
        except grpc.RpcError as failed:
            if not isinstance(error := translate(failed), client.Unavailable):
                raise error from None
            await asyncio.sleep(RETRY_SECONDS)
        except TimeoutError:
            pass
        finally:
            stream.cancel()

    def _any(self):
        return self._random.choice(self._world.replicas)
