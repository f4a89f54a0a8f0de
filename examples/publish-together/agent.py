"""Stands in for a model: it calls the MCP tools that an agent would, and prints their results.

Usage: python agent.py [FOLDER]
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters

# The tool to call for each piece of advice. Any other advice ends the run.
NEXT_TOOL = {"wait": "wait", "wait_then_publish": "wait", "follow_replacement": "wait", "publish_again": "publish"}


async def call(client: Client, tool: str) -> dict[str, Any]:
    result = await client.call_tool(tool, {})
    answer: dict[str, Any] = result.structured_content
    print(json.dumps(answer), flush=True)
    return answer


async def main(folder: str) -> bool:
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "shiponce.cli", "mcp", "--root", folder, "--project", "shop"],
        env=dict(os.environ),
    )
    async with Client(server) as client:
        answer = await call(client, "publish")
        while tool := NEXT_TOOL.get(answer["next_action"]["action"]):
            answer = await call(client, tool)
    return bool(answer["next_action"]["action"] == "done")


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "site")) else 1)
