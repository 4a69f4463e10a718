#!/usr/bin/env python3
"""coding_model.py [CERT KEY]: a model for a coding agent, and an MCP server. Prints its port.

The model has the agent run a shell command, then call the server's tool `ping`, and then says
`all done`. It speaks Anthropic's Messages API and OpenAI's Responses API.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMAND = "echo ran > shell.txt"
SHELLS = {
    "Bash": {"command": COMMAND},
    "bash": {"command": COMMAND, "description": "Writes a file"},
    "exec_command": {"cmd": COMMAND},
}
USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


def offered(tools, namespace=None):
    for tool in tools:
        if "tools" in tool:
            yield from offered(tool["tools"], tool["name"])
        else:
            yield namespace, tool.get("name", "")


def next_call(request, results):
    """The namespace, name and arguments of the call that is due, if any is."""
    tools = list(offered(request.get("tools", [])))
    calls = [(space, name, SHELLS[name]) for space, name in tools if name in SHELLS]
    calls += [(space, name, {}) for space, name in tools if name.endswith("ping")]
    return calls[results] if results < len(calls) else None


def messages(request):
    results = json.dumps(request["messages"]).count('"type": "tool_result"')
    block, delta = (
        {"type": "text", "text": ""},
        {"type": "text_delta", "text": "all done"},
    )
    if call := next_call(request, results):
        block = {
            "type": "tool_use",
            "id": f"call{results}",
            "name": call[1],
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    message = {
        "id": f"m{results}",
        "type": "message",
        "role": "assistant",
        "content": [],
    }
    return [
        (
            "message_start",
            {"message": message | {"model": request["model"], "usage": USAGE}},
        ),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        (
            "message_delta",
            {
                "delta": {"stop_reason": "tool_use" if call else "end_turn"},
                "usage": USAGE,
            },
        ),
        ("message_stop", {}),
    ]


def responses(request):
    results = sum(
        item.get("type") == "function_call_output" for item in request["input"]
    )
    text = {"type": "output_text", "text": "all done"}
    item = {"type": "message", "id": "m", "role": "assistant", "content": [text]}
    if call := next_call(request, results):
        item = {
            "type": "function_call",
            "call_id": f"call{results}",
            "namespace": call[0],
        }
        item |= {"name": call[1], "arguments": json.dumps(call[2])}
    return [
        ("response.created", {"response": {"id": "r"}}),
        ("response.output_item.done", {"output_index": 0, "item": item}),
        ("response.completed", {"response": {"id": "r", "usage": USAGE}}),
    ]


def tool_server(request):
    match request["method"]:
        case "initialize":
            about = {
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mock", "version": "1"},
            }
            return {"result": about | {"protocolVersion": "2025-06-18"}}
        case "tools/list":
            tool = {
                "name": "ping",
                "description": "Pings",
                "annotations": {"readOnlyHint": True},
            }
            return {
                "result": {
                    "tools": [
                        tool | {"inputSchema": {"type": "object", "properties": {}}}
                    ]
                }
            }
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": "pong"}]}}
    return {"error": {"code": -32601, "message": "no such method"}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.reply(405)

    do_DELETE = do_HEAD = do_GET

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.split("?")[0]
        if model := {"/v1/messages": messages, "/v1/responses": responses}.get(path):
            events = (
                f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n"
                for kind, data in model(request)
            )
            self.reply(200, "".join(events), "text/event-stream")
        elif path != "/mcp":
            self.reply(404)
        elif "id" in request:
            self.reply(
                200,
                json.dumps(
                    {"jsonrpc": "2.0", "id": request["id"]} | tool_server(request)
                ),
            )
        else:
            self.reply(202)

    def reply(self, status, body="", kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if certificate := sys.argv[1:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
print(f"{server.server_port};", flush=True)
server.serve_forever()
