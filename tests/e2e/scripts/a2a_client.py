"""a2a_client.py URL TOKEN BINDING VERSION: the official A2A SDK's client, driven by lines.

Each line of input is an operation and its parameters as JSON. Each result, event or error is a line
of JSON, and a stream's end is `null`. `a2a_client.mjs` does the same with the JavaScript SDK.
"""

import asyncio
import json
import sys

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.utils.errors import A2AError
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf.json_format import MessageToDict, ParseDict

BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
EXTENSION = "urn:test:one"
CALLS = {
    "GetTask": "get_task",
    "ListTasks": "list_tasks",
    "CancelTask": "cancel_task",
    "CreateTaskPushNotificationConfig": "create_task_push_notification_config",
    "GetTaskPushNotificationConfig": "get_task_push_notification_config",
    "ListTaskPushNotificationConfigs": "list_task_push_notification_configs",
    "DeleteTaskPushNotificationConfig": "delete_task_push_notification_config",
    "GetExtendedAgentCard": "get_extended_agent_card",
}


def key_of(did_key):
    number = 0
    for digit in did_key.removeprefix("did:key:z"):
        number = number * 58 + BASE58.index(digit)
    return Ed25519PublicKey.from_public_bytes(number.to_bytes(34, "big")[2:])


def show(value):
    print(json.dumps(value), flush=True)


async def perform(client, streaming, card, name, params):
    if name == "Verify":
        checked = (
            ParseDict(params["card"], types.AgentCard()) if "card" in params else card
        )
        create_signature_verifier(lambda *_: key_of(params["key"]), ["EdDSA"])(checked)
        return MessageToDict(checked)
    if name == "SendMessage":
        request = ParseDict(params, types.SendMessageRequest())
        [answer] = [each async for each in client.send_message(request)]
        return MessageToDict(answer)
    if name in CALLS:
        shape = getattr(types, f"{name}Request", types.TaskPushNotificationConfig)
        answer = await getattr(client, CALLS[name])(ParseDict(params, shape()))
        return {} if answer is None else MessageToDict(answer)
    if name == "SubscribeToTask":
        events = streaming.subscribe(ParseDict(params, types.SubscribeToTaskRequest()))
    else:
        events = streaming.send_message(ParseDict(params, types.SendMessageRequest()))
    async for event in events:
        show(MessageToDict(event))
    return None


async def main(url, token, binding, version):
    http = httpx.AsyncClient(
        headers={"Authorization": f"Bearer {token}", "A2A-Extensions": EXTENSION},
        timeout=60,
        trust_env=False,
    )
    card = await A2ACardResolver(http, url).get_agent_card()
    chosen = types.AgentCard()
    chosen.CopyFrom(card)
    del chosen.supported_interfaces[:]
    chosen.supported_interfaces.extend(
        each for each in card.supported_interfaces if each.protocol_version == version
    )
    client, streaming = (
        ClientFactory(
            ClientConfig(
                streaming=flag, httpx_client=http, supported_protocol_bindings=[binding]
            )
        ).create(chosen)
        for flag in (False, True)
    )
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, params = line.split(" ", 1)
        try:
            show(await perform(client, streaming, card, name, json.loads(params)))
        except SignatureVerificationError:
            show({"error": "BadSignature"})
        except A2AError as error:
            show({"error": type(error).__name__, "text": str(error)})


asyncio.run(main(*sys.argv[1:]))
