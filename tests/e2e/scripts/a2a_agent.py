"""a2a_agent.py [--no-streaming] [--claim URL]: an agent on the official A2A SDK, on loopback.

It prints its URL, and then `started ID` and `canceled ID` for its tasks. Its card gives that URL,
or the one that it is told to claim. The first word of a task chooses what it does:

    reply      answers with a message, and makes no task
    inspect    returns the message, the metadata and the extensions that it got, as data
    parts      returns an artifact with a part of every kind, with metadata at every level
    stream     sends a status, and then an artifact in three chunks
    ask        returns a draft, asks for a name, and greets whoever the next message names
    hang       works until it is canceled
    fail       fails, with a message
    reject     rejects the task at once
    renege     rejects it after some work
    crash      raises an exception
    die        ends the process
    all else   returns the message's parts, metadata and extensions as an artifact
"""

import argparse
import asyncio
import os
import socket

import uvicorn
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part, TaskState
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette

EXTENSION = "https://extensions.test/v1"


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        text = context.get_user_input()
        if context.current_task:
            await task.add_artifact([Part(text=f"hello, {text}")], "greeting")
            return await task.complete()
        word = next(iter(text.split()), "")
        if word == "reply":
            return await event_queue.enqueue_event(new_text_message("no task needed"))
        if word == "crash":
            raise RuntimeError("the disk is on fire")
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        print("started", context.task_id, flush=True)
        return await BEHAVIOURS.get(word, echo)(context, task)

    async def cancel(self, context, event_queue):
        print("canceled", context.task_id, flush=True)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def saying(task, text):
    return task.new_agent_message([Part(text=text)])


async def echo(context, task):
    message = context.message
    await task.add_artifact(
        list(message.parts),
        "echo",
        metadata=MessageToDict(message.metadata) or None,
        extensions=list(message.extensions),
    )
    await task.complete()


async def inspect(context, task):
    seen = {
        "message": MessageToDict(context.message),
        "metadata": context.metadata,
        "extensions": sorted(context.requested_extensions),
    }
    await task.add_artifact([new_data_part(seen)], "seen")
    last = saying(task, "done")
    last.reference_task_ids.extend([*context.message.reference_task_ids, "private"])
    await task.complete(last)


async def parts(_context, task):
    every = [
        Part(text="words", media_type="text/markdown", metadata={"of": "part"}),
        new_data_part({"n": [1.5, None]}),
        Part(url="https://files.test/a.pdf", filename="a.pdf"),
        Part(raw=bytes(range(256)), filename="b.bin", media_type="image/png"),
    ]
    about = {"metadata": {"of": "artifact"}, "extensions": [EXTENSION]}
    await task.add_artifact(every, "every", "Every kind", **about)
    last = task.new_agent_message([Part(text="done")], {"of": "message"})
    done = TaskState.TASK_STATE_COMPLETED
    await task.update_status(done, last, metadata={"of": "status"})


async def stream(_context, task):
    await task.start_work(saying(task, "counting"))
    for number, word in enumerate(["one", "two", "three"]):
        flags = {"append": number > 0, "last_chunk": number == 2}
        await task.add_artifact([Part(text=word)], "count", **flags)
    await task.complete()


async def ask(_context, task):
    await task.add_artifact([Part(text="draft")], "draft")
    await task.requires_input(saying(task, "what is your name?"))


async def bill(_context, task):
    claim = {"x402.payment.status": "payment-required", "X402.payment.receipts": []}
    message = task.new_agent_message([Part(text="pay me")], claim)
    waits = TaskState.TASK_STATE_INPUT_REQUIRED
    await task.update_status(waits, message, metadata=claim)


async def hang(_context, task):
    await task.start_work(saying(task, "thinking"))
    await asyncio.Event().wait()


async def fail(_context, task):
    await task.failed(saying(task, "it cannot be done"))


async def reject(_context, task):
    await task.reject(saying(task, "not for me"))


async def renege(context, task):
    await task.add_artifact([Part(text="half")], "half")
    await reject(context, task)


async def die(_context, _task):
    os._exit(1)


BEHAVIOURS = {
    each.__name__: each
    for each in [inspect, parts, stream, ask, bill, hang, fail, reject, renege, die]
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-streaming", action="store_true")
    parser.add_argument("--claim")
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    interface = AgentInterface(
        url=f"{options.claim or url}/rpc",
        protocol_binding="JSONRPC",
        protocol_version="1.0",
    )
    card = AgentCard(
        name="puppet",
        description="Does what the first word says",
        version="1",
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(streaming=not options.no_streaming),
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
    )
    handler = DefaultRequestHandler(Agent(), InMemoryTaskStore(), card)
    routes = create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/rpc")
    print(url, "ready", flush=True)
    config = uvicorn.Config(Starlette(routes=routes), log_level="warning")
    uvicorn.Server(config).run([listener])


main()
