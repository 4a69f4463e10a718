"""A server made with the official SDK, with the tools that the conformance suite calls.

Its argument is `stdio`, or `http` for a free port of the loopback.
"""

import socket
import sys
import warnings
from typing import Annotated

import anyio
import mcp_types as types
import uvicorn
from mcp.server.mcpserver import (
    Audio,
    Context,
    Elicit,
    Image,
    MCPServer,
    Resolve,
    Sample,
    UserMessage,
)
from pydantic import BaseModel, Field

warnings.simplefilter("ignore")
server = MCPServer("fixture", log_level="ERROR")
slow_calls = []
PICTURE = Image(data=b"\x89PNG", format="png")


class Name(BaseModel):
    name: str = "nobody"


def tool(name=None):
    return server.tool(name, description="A fixture", structured_output=False)


def embedded(uri):
    content = types.TextResourceContents(uri=uri, mime_type="text/plain", text="text")
    return types.EmbeddedResource(type="resource", resource=content)


def ask_user() -> Elicit[Name]:
    return Elicit("Who are you?", Name)


def ask_model() -> Sample:
    text = types.TextContent(type="text", text="Say something")
    return Sample([types.SamplingMessage(role="user", content=text)], max_tokens=9)


def constant(name, content):
    tool(name)(lambda: content)


constant("test_simple_text", "This is a simple text response for testing.")
constant("test_image_content", PICTURE)
constant("test_audio_content", Audio(data=b"RIFF", format="wav"))
constant("test_embedded_resource", embedded("test://embedded-resource"))
constant("test_multiple_content_types", ["text", PICTURE, embedded("test://mixed")])


@tool()
def test_error_handling():
    return types.CallToolResult(content=[types.TextContent(text="no")], is_error=True)


@tool()
@tool("test_logging_tool")
async def test_tool_with_logging(context: Context):
    for step in range(3):
        await context.info(f"step {step}")
    return "logged"


@tool()
async def test_tool_with_progress(context: Context):
    for done in (0, 50, 100):
        await context.report_progress(done, 100)
        await anyio.sleep(0.02)
    return "done"


@tool()
@tool("test_missing_capability")
def test_sampling(said: Annotated[types.CreateMessageResult, Resolve(ask_model)]):
    return said.content.text


@tool()
@tool("test_streaming_elicitation")
@tool("test_input_required_result_tampered_state")
def test_elicitation(user: Annotated[Name, Resolve(ask_user)]):
    return user.name


def asking(name, *rounds, state=None):
    """Adds a tool that needs these inputs, a round at a time."""

    def ask(context: Context):
        given = set(context.input_responses or {})
        done = [at for at, keys in enumerate(rounds, 1) if given >= set(keys)]
        if (at := max(done, default=0)) == len(rounds):
            return "Hello, state-ok"
        return types.InputRequiredResult.model_validate(
            {"inputRequests": rounds[at], "requestState": state and f"{state}{at}"}
        )

    tool(f"test_input_required_result_{name}")(ask)


FORM = {"message": "Who are you?", "requestedSchema": Name.model_json_schema()}
PROMPT = {"role": "user", "content": {"type": "text", "text": "Say something"}}
USER = {"method": "elicitation/create", "params": FORM}
MODEL = {
    "method": "sampling/createMessage",
    "params": {"messages": [PROMPT], "maxTokens": 9},
}
ROOTS = {"method": "roots/list", "params": {}}
asking("elicitation", {"user_name": USER})
asking("sampling", {"capital_question": MODEL})
asking("list_roots", {"client_roots": ROOTS})
asking("capabilities", {"question": MODEL})
asking("request_state", {"confirm": USER}, state="s")
asking(
    "multiple_inputs",
    {"user_name": USER, "greeting": MODEL, "client_roots": ROOTS},
    state="s",
)
asking("multi_round", {"step1": USER}, {"step2": USER}, state="s")


@tool()
async def test_trigger_tool_change(context: Context):
    await context.notify_tools_changed()
    return "changed"


@tool()
async def test_trigger_prompt_change(context: Context):
    await context.notify_prompts_changed()
    return "changed"


@tool()
def test_custom_headers(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
):
    return region


@tool()
async def slow():
    slow_calls.append("started")
    try:
        await anyio.sleep_forever()
    finally:
        slow_calls.append("stopped")


@tool()
def slow_state():
    return " ".join(slow_calls) or "none"


@server.resource("test://static-text", description="Text")
def text():
    return "text"


@server.resource("test://static-binary", description="Bytes", mime_type="image/png")
def binary():
    return b"\x89PNG"


@server.resource("test://template/{id}/data", description="A template")
def template(id: str):
    return f"data for {id}"


@server.prompt(description="A fixture")
def test_simple_prompt():
    return "prompt"


@server.prompt(description="A fixture")
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"{arg1} {arg2}"


@server.prompt(description="A fixture")
def test_prompt_with_embedded_resource(resourceUri: str):
    return [UserMessage(embedded(resourceUri))]


@server.prompt(description="A fixture")
def test_prompt_with_image():
    return [UserMessage(PICTURE.to_image_content())]


@server.completion()
async def complete(*_):
    return types.Completion(values=["a"])


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], "ready", flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([listener])
