#!/usr/bin/env python3
"""provider.py KEY: a model provider on loopback that speaks three dialects and keeps its own bill.

It prints its port, and then `call` for each call that it takes. Like a real one, it bills a call
whether or not anybody reads the answer, and it always writes as much as it is allowed to. Each
request is a line of ../provider.log. A word in the prompt, such as `#die`, chooses a fault.
`#wait` holds the answer until a line arrives on the standard input. With a ./cert.pem it speaks TLS.
"""

import json
import re
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY = sys.argv[1]
# Units of 1e-8 USD per million tokens: input, output, cache read, cache write.
PRICES = {
    "small": (100_000_001, 200_000_003, 10_000_000, 125_000_000),
    "gpt-5-mini": (25_000_000, 200_000_000, 2_500_000, 25_000_000),
    "text-embedding-3-small": (2_000_000, 0, 0, 0),
    "claude-haiku-4-5": (100_000_000, 500_000_000, 10_000_000, 125_000_000),
    "gemini-2.5-flash-lite": (10_000_000, 40_000_000, 1_000_000, 10_000_000),
    "gemini-embedding-001": (15_000_000, 0, 0, 0),
}
LIMITS = r'"(?:max_(?:completion_|output_)?tokens|maxOutputTokens)": ?(\d+)'
released = threading.Event()
lock = threading.Lock()


def chat(request, fresh, output, cached, _written):
    usage = {
        "prompt_tokens": fresh + cached,
        "completion_tokens": output,
        "total_tokens": fresh + cached + output,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": output // 2},
    }
    head = {"id": "c", "created": 1, "model": request["model"]}
    choice = {"index": 0, "finish_reason": "stop"}
    message = {"role": "assistant", "content": "hello"}
    events = [{**head, "choices": [{**choice, "delta": message}]}]
    if request.get("stream_options", {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    whole = {**head, "choices": [{**choice, "message": message}], "usage": usage}
    return whole, [*events, "[DONE]"]


def responses(request, fresh, output, cached, _written):
    usage = {
        "input_tokens": fresh + cached,
        "output_tokens": output,
        "total_tokens": fresh + cached + output,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens_details": {"reasoning_tokens": output // 2},
    }
    part = {"type": "output_text", "text": "hello", "annotations": []}
    item = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    head = {"id": "r", "object": "response", "model": request["model"]}
    whole = {**head, "status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": {**head, "output": [], "usage": None}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def messages(request, fresh, output, cached, written):
    usage = {
        "input_tokens": fresh - written,
        "output_tokens": output,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": written,
    }
    head = {"id": "m", "type": "message", "role": "assistant"}
    head["model"] = request["model"]
    start = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    block, stop = {"type": "text", "text": "hello"}, {"stop_reason": "end_turn"}
    empty, delta = {**block, "text": ""}, {**block, "type": "text_delta"}
    return {**head, **stop, "content": [block], "usage": usage}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    ]


def generate(_request, fresh, output, cached, _written):
    early = {"promptTokenCount": fresh + cached, "cachedContentTokenCount": cached}
    thoughts = output // 2
    usage = {"thoughtsTokenCount": thoughts, "candidatesTokenCount": output - thoughts}

    def chunk(text, usage):
        content = {"role": "model", "parts": [{"text": text}]}
        return {"candidates": [{"content": content}], "usageMetadata": early | usage}

    return chunk("hello", usage), [chunk("hel", {}), chunk("lo", usage)]


def embeddings(_request, fresh, *_):
    usage = {"prompt_tokens": fresh, "total_tokens": fresh}
    return {"data": [{"index": 0, "embedding": [0.5]}], "usage": usage}, []


def embed(_request, fresh, *_):
    usage = {"promptTokenCount": fresh}
    return {"embeddings": [{"values": [0.5]}], "usageMetadata": usage}, []


PAID = {
    "completions": chat,
    "responses": responses,
    "messages": messages,
    "generateContent": generate,
    "streamGenerateContent": generate,
    "embeddings": embeddings,
    "batchEmbedContents": embed,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.record("", 0)
        self.send(200, {"data": [{"id": "small"}], "models": [{"name": "small"}]})

    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request, steps = json.loads(text), re.split("[/:]", self.path.split("?")[0])
        fault = (re.findall(r'"#(\w+)"', text) or [""])[0]
        keys = [self.headers.get(name) for name in ("x-api-key", "x-goog-api-key")]
        if KEY not in keys and self.headers.get("Authorization") != f"Bearer {KEY}":
            fault = "401"
        if fault.isdigit() or steps[-1] not in PAID:
            self.record(text, 0)
            if fault:
                return self.send(int(fault), {"error": {"message": f"not with {KEY}"}})
            return self.send(200, {"input_tokens": 3, "totalTokens": 3})

        answer, prompt = PAID[steps[-1]], len(text) // 3
        output = max(map(int, re.findall(LIMITS, text)), default=100_000)
        output *= 100 if fault == "overrun" else request.get("n", 1)
        output = 1 if fault == "short" else output
        cached = 0 if answer in (embed, embeddings) else prompt // 4
        written = prompt // 5 if answer is messages else 0
        counts = (prompt - cached - written, output, cached, written)
        model = steps[-2] if answer in (generate, embed) else request["model"]
        rates = PRICES.get(model, PRICES["small"])
        self.record(text, -(-sum(map(int.__mul__, counts, rates)) // 1_000_000))
        whole, events = answer(request, prompt - cached, output, cached, written)

        if request.get("stream") or "alt=sse" in self.path:
            return self.stream(events, fault)
        if fault == "wait":
            released.wait()
        return self.send(200, events if steps[-1].startswith("stream") else whole)

    def record(self, body, cost):
        headers = {name.lower(): value for name, value in self.headers.items()}
        entry = {"path": self.path, "headers": headers, "body": body, "cost": cost}
        with lock, open("../provider.log", "a") as log:
            print(json.dumps(entry), file=log, flush=True)
            print("call", flush=True)

    def send(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status, f"said to {KEY}")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", f"/moved?key={KEY}")
        self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(body)

    def stream(self, events, fault):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream; charset=utf-8")
        self.close_connection = fault in ("unframed", "vanish")
        if not self.close_connection:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.event(events[0])
        if fault in ("die", "vanish"):
            self.close_connection = True
            return
        if fault == "wait":
            released.wait()
        if fault == "silent":
            time.sleep(130)
        if fault == "echo":
            for letter in f": {KEY}\n\n":
                self.chunk(letter)
        if fault == "flood":
            for _ in range(4096):
                self.event({"choices": [{"delta": {"content": "a" * 65536}}]})
        for event in events[1:]:
            self.event(event)
        self.chunk("")

    def event(self, value):
        name = f"event: {value['type']}\n" if "type" in value else ""
        data = value if isinstance(value, str) else json.dumps(value)
        self.chunk(f"{name}data: {data}\n\n")

    def chunk(self, text):
        framed = f"{len(text):x}\r\n{text}\r\n"
        self.wfile.write((text if self.close_connection else framed).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512


server = Server(("127.0.0.1", 0), Handler)
if Path("cert.pem").exists():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, "ready", flush=True)
for _ in sys.stdin:
    released.set()
