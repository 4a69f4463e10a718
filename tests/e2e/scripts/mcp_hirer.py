"""A whole delegation by the official client. Its argument is how it picks a revision.

Inside a sandbox it uses the URL that it was given, and outside it starts `proxenos mcp`.
"""

import base64
import hashlib
import json
import os
import sys

import anyio
from mcp import Client, StdioServerParameters

# Not text, and over one chunk, so that a page crosses a chunk's border.
BLOB = hashlib.shake_128(b"blob").digest(1_200_000)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    assert json.loads(result.content[0].text).keys() == result.structured_content.keys()
    return result.structured_content


def facts(task):
    return task["state"], task["effect"], task["receipt"]


async def read_whole(client, task, name):
    content, offset = b"", 0
    while offset is not None:
        page = await call(
            client, "read_file", id=task, name=name, offset=offset, length=250_000
        )
        content, offset = (
            content + base64.b64decode(page["base64"]),
            page["next_offset"],
        )
    return content


async def delegate(client):
    tools = [tool.name for tool in (await client.list_tools()).tools]
    assert tools == [
        "find",
        "send",
        "wait",
        "reply",
        "pay",
        "cancel",
        "list",
        "audit",
        "read_file",
    ]

    (bob,) = (await call(client, "find", query="copies"))["agents"]
    assert (bob["peer_name"], bob["skills"][0]["id"]) == ("bob", "copy"), bob

    files = [
        {"name": "blob.bin", "base64": base64.b64encode(BLOB).decode()},
        {"name": "note.txt", "text": "café"},
    ]
    copied = await call(
        client, "send", peer=bob["id"], skill="copy", args={"n": 1}, files=files
    )
    assert facts(copied) == ("completed", "OK", "verified"), copied
    assert json.loads(copied["result"]) == {"n": 1}
    inline = {file["name"]: file.get("text") for file in copied["files"]}
    assert inline == {"blob.bin": None, "note.txt": "café"}, inline
    assert await read_whole(client, copied["id"], "blob.bin") == BLOB

    # The test answers this one, as the provider.
    asked = await call(client, "send", peer="bob", text="Translate this")
    assert (asked["state"], asked["message"]) == ("input-required", "Into what?"), asked
    await call(client, "reply", id=asked["id"], text="French", timeout_seconds=0)
    done = await call(client, "wait", id=asked["id"])
    assert (*facts(done), done["result"]) == ("completed", "OK", "verified", "Voilà"), (
        done
    )

    slow = await call(client, "send", peer="bob", skill="hang", timeout_seconds=0.01)
    assert slow["timed_out"] and "`wait`" in slow["next"], slow
    await call(client, "cancel", id=slow["id"])
    assert (await call(client, "wait", id=slow["id"]))["state"] == "canceled"

    ids = [task["id"] for task in (copied, asked, slow)]
    assert [task["id"] for task in (await call(client, "list"))["tasks"]] == ids[::-1]
    records = (await call(client, "audit", limit=100))["records"]
    assert [
        it["details"]["task"] for it in records if it["event"] == "task_sent"
    ] == ids


async def main():
    program = StdioServerParameters(
        command="proxenos", args=["mcp"], env=dict(os.environ)
    )
    with anyio.fail_after(55):
        async with Client(
            os.environ.get("PROXENOS_MCP_URL", program), mode=sys.argv[1]
        ) as client:
            await delegate(client)
            print(client.protocol_version)


anyio.run(main)
