"""Makes a call from plain bytes, and returns the status that the server really sent."""

import asyncio

import grpc


async def failure_of(address, token, method, messages):
    """Sends these bytes as the call's messages, and returns the `RpcError` that the call must end with.

    On the wire, every kind of call is a stream in both directions.
    This uses blocking gRPC on a thread, because grpc.aio loses the status of a call that ends during a write.
    """

    def call():
        with grpc.insecure_channel(address) as channel:
            send = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
            answers = send(iter(messages), metadata=(("authorization", f"Bearer {token}"),), timeout=20)
            try:
                unexpected = list(answers)
            except grpc.RpcError as error:
                return error
        raise AssertionError(f"Expected {method.name} to fail, but got {unexpected}")

    return await asyncio.to_thread(call)
