"""Receives the webhooks, and notes each in the history. A fault can make it misbehave."""

import asyncio
import base64
import json
import time

from standardwebhooks import Webhook, WebhookVerificationError

from tests.chaos.history import Delivery
from tests.support.ports import free_port

SECRET = "whsec_" + base64.b64encode(b"the fault suite's secret").decode()


class Receiver:
    def __init__(self, deliveries):
        self._deliveries, self._port = deliveries, free_port()
        self.settings = {"webhook_url": f"http://127.0.0.1:{self._port}/", "webhook_secret": SECRET}
        self.fault = ""  # Or "refuses", "hangs up" or "hangs". In each case it has not accepted the webhook.

    async def open(self):
        self._server = await asyncio.start_server(self._receive, "127.0.0.1", self._port)
        return self

    def close(self):
        self._server.close()

    async def _receive(self, reader, writer):
        try:
            _, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(headers["content-length"]))
            payload, is_signed = json.loads(body), _is_signed(body, headers)
            self._deliveries.append(Delivery(time.time(), headers["webhook-id"], payload, is_signed, not self.fault))
            if self.fault in ("", "refuses"):
                status = b"503 Service Unavailable" if self.fault else b"200 OK"
                writer.write(b"HTTP/1.1 %s\r\ncontent-length: 0\r\n\r\n" % status)
            while self.fault == "hangs":
                await asyncio.sleep(0.05)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass  # The sender was killed.
        finally:
            writer.close()


def _is_signed(body, headers):
    try:
        Webhook(SECRET).verify(body, headers)
    except WebhookVerificationError:
        return False
    return True
