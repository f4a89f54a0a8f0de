"""Every RPC of the Publish service over plain HTTP, in the Connect protocol (https://connectrpc.com/docs/protocol)."""
