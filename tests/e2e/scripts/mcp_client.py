"""The official client. Its arguments are the part to play, and how it picks a revision."""

import os
import sys
import warnings

import anyio
import mcp_types as types
from mcp import Client, MCPError

warnings.simplefilter("ignore")
logs = []


async def sample(*_):
    said = types.TextContent(type="text", text="sampled")
    return types.CreateMessageResult(role="assistant", content=said, model="none")


async def elicit(*_):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def note_log(params):
    logs.append(params.data)


async def text(client, tool, progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress)
    assert not result.is_error, result
    return " ".join(part.text for part in result.content)


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def progress_of(client, tool, **arguments):
    steps = []

    async def note(done, *_):
        steps.append(done)

    await text(client, tool, note, **arguments)
    return steps


async def is_refused(client, tool, **arguments):
    try:
        await client.call_tool(tool, arguments)
    except MCPError as error:
        return (error.code, error.data["reason"]) == (-32001, "tool_not_allowed")


async def fixture(client):
    listed = await names(client)
    assert "slow" in listed and "test_image_content" not in listed, listed
    assert await is_refused(client, "test_image_content")
    assert await text(client, "test_sampling") == "sampled"
    assert await text(client, "test_elicitation") == "Ada"
    assert await text(client, "test_custom_headers", region=" Zürich") == " Zürich"
    assert await progress_of(client, "test_tool_with_progress") == [0, 50, 100]
    await text(client, "test_tool_with_logging")
    while logs != ["step 0", "step 1", "step 2"]:
        await anyio.sleep(0.01)
    assert (await client.read_resource("test://static-text")).contents[0].text == "text"
    if client.protocol_version >= "2026":
        async with client.listen(tools_list_changed=True) as changes:
            await text(client, "test_trigger_tool_change")
            assert type(await anext(changes)).__name__ == "ToolsListChanged"

    async def until(state):
        while await text(client, "slow_state") != state:
            await anyio.sleep(0.02)

    async with anyio.create_task_group() as calls:
        calls.start_soon(text, client, "slow")
        await until("started")
        calls.cancel_scope.cancel()
    await until("started stopped")


async def everything(client):
    assert "get-env" not in await names(client) and await is_refused(client, "get-env")
    assert "a\nb" in await text(client, "echo", message="a\nb")
    assert "sampled" in await text(client, "trigger-sampling-request", prompt="p")
    assert "Ada" in await text(client, "trigger-elicitation-request")
    slow = "trigger-long-running-operation"
    assert await progress_of(client, slow, duration=0.3, steps=3) == [1, 2, 3]
    await client.subscribe_resource("demo://resource/dynamic/text/1")
    while not logs:
        await anyio.sleep(0.01)


async def filesystem(client):
    path = sys.argv[3] + "/note"
    assert not os.path.exists(path)
    assert await text(client, "read_text_file", path=path) == "kept apart"
    await text(client, "write_file", path=path + "2", content="é" * 500_000)
    assert await is_refused(client, "move_file", source=path, destination=path + "3")


async def main():
    client = Client(
        os.environ["PROXENOS_MCP_S_URL"],
        mode=sys.argv[2],
        sampling_callback=sample,
        elicitation_callback=elicit,
        logging_callback=note_log,
        log_level="info",
    )
    with anyio.fail_after(50):
        async with client:
            await globals()[sys.argv[1]](client)
            print(client.protocol_version)


anyio.run(main)
