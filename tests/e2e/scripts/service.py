#!/usr/bin/env python3
"""service.py [SOCKET]: a service for a skill, on a Unix socket or else on a port of loopback.

It prints where it listens, `call N` for each request on its Nth connection, and `dropped` if a
caller leaves. It answers with the body and the headers that it got, unless the text chooses a fault.
"""

import itertools
import json
import os
import socketserver
import sys
from http.server import BaseHTTPRequestHandler

connections = itertools.count(1)


def say(line):
    os.write(1, f"{line}\n".encode())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def setup(self):
        super().setup()
        self.number = next(connections)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        say(f"call {self.number}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        match json.loads(body).get("text"):
            case "die":
                self.close_connection = True
            case "hang":
                self.rfile.read()
                say("dropped")
            case "garble":
                self.answer(200, "<html>")
            case "flood":
                self.answer(200, json.dumps("a" * (4 << 20)))
            case "202" | "500" | "504" | "524" as status:
                self.answer(int(status), "the disk is on fire")
            case text:
                is_trusted = headers.get("authorization") == "Bearer service-token"
                echo = {"body": body, "path": self.path, "is_trusted": is_trusted}
                self.answer(200, json.dumps(echo | headers))
                self.close_connection = text == "bye"

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


socketserver.TCPServer.request_queue_size = 64
if sys.argv[1:]:
    server = socketserver.ThreadingUnixStreamServer(sys.argv[1], Handler)
    os.chmod(sys.argv[1], 0o777)
    say(f"unix://{os.path.abspath(sys.argv[1])} ready")
else:
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    say(f"http://127.0.0.1:{server.server_address[1]} ready")
server.serve_forever()
