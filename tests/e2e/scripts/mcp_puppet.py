#!/usr/bin/env python3
"""An MCP server that answers a call as its arguments dictate, however wrongly.

`http` serves on loopback and writes what it gets to `server.log`. `stdio` serves on its streams.
"""

import json
import os
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("act", "pay")]
LIST = {"tools": TOOLS, "ttlMs": 1000, "cacheScope": "public"}


def log(**entry):
    with open("server.log", "a") as file:
        file.write(json.dumps(entry) + "\n")


def response(message, result):
    return json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    replay = ""

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        log(method=self.command, path=self.path, headers=headers, body=body)
        message = json.loads(body or "{}")
        if "Last-Event-ID" in self.headers:
            self.act(message, stream=Handler.replay)
        elif self.command != "POST":
            self.act(message, status=405, body="")
        elif "id" not in message:
            self.act(message, status=202, body="")
        elif message["method"] == "tools/list":
            self.act(message, result=LIST)
        else:
            self.act(message, **message.get("params", {}).get("arguments", {}))

    do_GET = do_POST = do_DELETE = do_PUT = serve

    def act(self, message, status=200, body=None, stream=None, **plan):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")

        def filled(text):
            escaped = "".join(f"\\u{ord(letter):04x}" for letter in token)
            text = text.replace("$TOKEN", token).replace("$ESCAPED", escaped)
            return text.replace("$ID", json.dumps(message.get("id")))

        Handler.replay = filled(plan.get("replay", Handler.replay))
        while "after" in plan and not Path(plan["after"]).exists():
            time.sleep(0.01)
        if plan.get("silent"):
            self.rfile.read(1)
            log(hung_up=True)
            return
        if body is None:
            body = stream or response(message, plan.get("result", {}))
        body = filled(body).replace("$HUGE", "x" * plan.get("huge", 0)).encode()
        self.send_response(status)
        kind = "text/event-stream" if stream else "application/json"
        for name, value in {"Content-Type": kind, **plan.get("headers", {})}.items():
            self.send_header(name, filled(value))
        self.close_connection = "cut" in plan
        self.send_header("Content-Length", len(body) + self.close_connection)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def can_reach(host):
    try:
        with socket.create_connection((host, 7000), timeout=10) as connection:
            return connection.recv(5) == b"hello"
    except OSError:
        return False


def notify(kind, **params):
    note = {"jsonrpc": "2.0", "method": f"notifications/{kind}", "params": params}
    print(json.dumps(note))


def stdio():
    print("a banner that is not JSON\n[1, 2]\n{", flush=True)
    instance, lines = os.urandom(8).hex(), []
    for line in sys.stdin:
        lines.append(line)
        message = json.loads(line)
        plan = message.get("params", {}).get("arguments", {})
        if plan.get("exit"):
            return
        while plan.get("endless"):
            sys.stdout.write("x" * 65536)
        for number in range(plan.get("logs", 0)):
            notify("message", data=number)
        for step in range(plan.get("steps", 0)):
            token = message["params"]["_meta"]["progressToken"]
            notify("progress", progressToken=token, progress=step, message="x" * 20000)
        result = {
            "instance": instance,
            "lines": lines,
            "variables": dict(os.environ),
            "files": [path for path in plan.get("files", []) if os.path.exists(path)],
            "hosts": [host for host in plan.get("hosts", []) if can_reach(host)],
        }
        if "id" in message and not plan.get("silent"):
            print(response(message, result), flush=True)


if sys.argv[1] == "stdio":
    stdio()
else:
    Path("server.log").touch()
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, "ready", flush=True)
    server.serve_forever()
