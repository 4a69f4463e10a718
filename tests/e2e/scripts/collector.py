"""collector.py PORT: takes OTLP/HTTP logs on loopback, and reads them with OpenTelemetry's own classes.

It prints its URL, and adds each request to `requests.jsonl`. The file `answer` chooses what it says:
`take`, `partial`, `page`, `json`, `hang`, or a status code that may have seconds for Retry-After behind it.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as service
from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber


def attributes(owner):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value"))
        for pair in owner.attributes
    }


def read(body):
    request = service.ExportLogsServiceRequest.FromString(body)
    # A field with a wrong number or type would be among the unknown ones.
    request.DiscardUnknownFields()
    assert request.SerializeToString() == body
    return [
        {
            "resource": attributes(resource.resource),
            "scope": scope.scope.name,
            "time": log.time_unix_nano,
            "observed": log.observed_time_unix_nano,
            "severity": [SeverityNumber.Name(log.severity_number), log.severity_text],
            "event": log.event_name,
            "body": log.body.string_value,
            "attributes": attributes(log),
        }
        for resource in request.resource_logs
        for scope in resource.scope_logs
        for log in scope.log_records
    ]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer, *wait = Path("answer").read_text().split()
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"answer": answer, "path": self.path, "headers": headers}
        with open("requests.jsonl", "ab", buffering=0) as requests:
            requests.write(json.dumps({**seen, "logs": read(body)}).encode() + b"\n")
        response = service.ExportLogsServiceResponse()
        if answer == "hang":
            self.rfile.read(1)
            self.close_connection = True
        elif answer == "page":
            self.say(200, b"<h1>Welcome</h1>", "text/html; charset=utf-8")
        elif answer == "json":
            self.say(200, b'{"error":"no such route"}', "application/json")
        elif answer.isdigit():
            token = headers.get("authorization", "nobody").split()[-1]
            status = Status(message=f"not for {token}\x1b[2J")
            self.say(int(answer), status.SerializeToString(), wait=wait)
        else:
            if answer == "partial":
                response.partial_success.rejected_log_records = 2
                response.partial_success.error_message = "too old"
            self.say(200, response.SerializeToString())

    def say(self, code, body, kind="application/x-protobuf", wait=()):
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        for seconds in wait:
            self.send_header("Retry-After", seconds)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(f"http://127.0.0.1:{server.server_port} ready", flush=True)
server.serve_forever()
