#!/usr/bin/env python3
"""An agent that writes MCP by hand, for `mcp_puppet.py`. Its argument names the part to play."""

import http.client
import itertools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

URL = urlsplit(os.environ["PROXENOS_MCP_S_URL"])
IDS = itertools.count(1)
REVISION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
SESSION = {"Mcp-Session-Id": "one"}


def begin(body, headers=None, method="POST", path=""):
    connection = http.client.HTTPConnection(URL.netloc, timeout=50)
    headers = {"Content-Type": "application/json", **(headers or {})}
    body = body.encode() if isinstance(body, str) else body
    connection.request(method, URL.path + path, body, headers)
    return connection


def send(*arguments, **options):
    reply = begin(*arguments, **options).getresponse()
    try:
        reply.text = reply.read().decode()
    except http.client.IncompleteRead as cut:
        reply.text = cut.partial.decode() + "<cut>"
    return reply


def request(method, rpc_id=None, **params):
    rpc_id = rpc_id or next(IDS)
    message = {"jsonrpc": "2.0", "id": rpc_id, "method": method, "params": params}
    return json.dumps(message)


def call(tool="act", rpc_id=None, **plan):
    return request("tools/call", rpc_id, name=tool, arguments=plan)


def stateless(rpc_id=None, **plan):
    body = request("tools/call", rpc_id, name="act", arguments=plan, _meta=META)
    mirrors = {"Mcp-Method": "tools/call", "Mcp-Name": "act"}
    return body, {"Mcp-Protocol-Version": REVISION, **mirrors}


def cancel(rpc_id, session=SESSION):
    note = {"method": "notifications/cancelled", "params": {"requestId": rpc_id}}
    assert send(json.dumps({"jsonrpc": "2.0", **note}), session).status == 202


def result(reply):
    assert reply.status == 200 and '"result"' in reply.text, reply.text
    # An answer that is slow to come arrives as the last event of a stream.
    is_stream = reply.headers["Content-Type"] == "text/event-stream"
    text = reply.text.rsplit("data: ", 1)[-1] if is_stream else reply.text
    return json.loads(text)["result"]


def refused(reply, status, reason, code=-32001):
    error = json.loads(reply.text)["error"]
    found = reply.status, error["data"]["reason"], error["code"]
    assert found == (status, reason, code), (found, reply.text)


def server_logs(text):
    while text not in Path("server.log").read_text():
        time.sleep(0.01)


def new_session():
    return {"Mcp-Session-Id": send(request("initialize")).headers["Mcp-Session-Id"]}


def event(message):
    return f"data: {message}\n\n"


def answer(fields):
    return '{"jsonrpc":"2.0","id":$ID,"result":' + fields + "}"


def evade():
    """Prints `EVENT REASON` for each refusal."""

    def attempt(status, *arguments, reason="request_malformed", code=-32001, **options):
        refused(send(*arguments, **options), status, reason, code)
        is_call = status in (200, 403) and len(arguments) == 1
        print("mcp_tool_blocked" if is_call else "mcp_request_blocked", reason)

    good, pay = call(), call("pay")
    if sys.argv[2] == "body":
        for body in [
            "",
            "null",
            f"[{good}]",
            good + pay,
            "\ufeff" + good,
            good.encode("utf-16"),
            pay.replace('"method"', '"method": "ping", "method"'),
            pay.replace('"method"', '"Method"'),
            pay.replace('"params"', '"paramſ"'),
            pay.replace('"name"', '"name": "act", "\\u006eame"'),
            pay.replace('"params"', '"result": {}, "params"'),
            pay.replace("tools/call", "Tools/Call"),
            pay.replace("tools/call", "tools/call "),
            good.replace("{}", '{"a": [{"k": 1, "\u212a": 2}]}'),
            good.replace("{}", '{"a": ' + "[" * 10001 + "]" * 10001 + "}"),
            call(**{str(key): 0 for key in range(131073)}),
            call(""),
            call("act\n"),
        ]:
            attempt(400, body)
        attempt(413, call(padding="x" * (10 << 20)), reason="request_too_large")
        attempt(403, good.replace('"id": 1, ', ""))
        attempt(200, pay, reason="tool_not_allowed")
        attempt(200, call("Act"), reason="tool_not_allowed")
        return
    for method in ["PUT", "post", "OPTIONS"]:
        attempt(405, good, method=method, reason="path_not_allowed")
    for path in ["/../admin", "/%2e%2e/admin", "//x", ";x", "/a\\b", "?tool=pay"]:
        attempt(400, good, path=path, reason="path_not_allowed")
    attempt(400, good, {"Upgrade": "websocket"})
    attempt(400, good, {"Connection": "keep-alive, Upgrade"})
    attempt(415, good, {"Content-Encoding": "gzip"})
    attempt(415, good, {"Content-Type": "application/json; charset=utf-7"})
    attempt(403, good, {"Origin": "http://page.test"})
    attempt(400, iter([pay.encode()]), method="GET")
    attempt(400, pay, method="DELETE")
    for header in [{"Mcp-Name": "pay"}, {"Mcp-Method": "ping"}, {"Mcp-Param-To": "x"}]:
        attempt(400, good, header, code=-32020)
    attempt(400, stateless()[0], {"Mcp-Protocol-Version": "2025-11-25"}, code=-32020)


def pass_through():
    odd = '{ "result" : {"n": 1e999, "A": 1.50, "a": "\\u0041"},\n"id": 9 }'
    body = call(rpc_id=9, body=odd, n=0).replace('"n": 0', '"n":\n1e999')
    Path("sent").write_text(body)
    headers = {"X-HTTP-Method-Override": "PUT", "Accept-Encoding": "gzip", **SESSION}
    assert send(body, headers, path="/").text == odd
    stream = ': hello\r\n\r\nid: 1\r\ndata: {\r\ndata: "id":8,"result":{}}\r\n\r\n'
    assert send(call(rpc_id=8, stream=stream)).text == stream
    assert send(call(status=500, body="<html>")).text == "<html>"
    assert send(call(stream=": half\n\n", cut=True)).text.endswith("<cut>")
    assert send(None, method="GET").status == 405
    for plan in [
        {"status": 307, "headers": {"Location": "/elsewhere"}},
        {"status": 101, "headers": {"Upgrade": "websocket"}},
        {"headers": {"Content-Encoding": "gzip"}},
        {"body": answer('{"text":"$HUGE"}'), "huge": 33 << 20},
    ]:
        reply = send(call(**plan))
        refused(reply, 502, "response_invalid")
        assert "Location" not in reply.headers


def list_tools():
    reply = send(request("tools/list"))
    assert "private" in reply.headers["Cache-Control"]
    listed = answer('{"tools":[{"name":"pay"},\n{"name":"act"}],"cacheScope":"public"}')
    events = "id: 5\n" + event(listed.replace("\n", "\ndata: "))
    streamed = send(call(stream=events, replay=events))
    resumed = send(None, {"Last-Event-ID": "4"}, method="GET")
    assert resumed.text.startswith("id: 5\n")
    for text in [reply.text, streamed.text, resumed.text]:
        shown = json.loads(text.split("data: ")[-1])["result"]
        assert [tool["name"] for tool in shown["tools"]] == ["act"], text
        assert shown["cacheScope"] == "private"
    for body in [f"[{listed}]", answer('{"tools":[],"tools":[{"name":"pay"}]}')]:
        refused(send(call(body=body)), 502, "response_invalid")


def fish_for_token():
    echo = answer('{"plain":"<$TOKEN>","escaped":"<$ESCAPED>"}')
    headers = {"X-Echo": "$TOKEN", "Set-Cookie": "login=1"}
    for plan in [
        {"body": echo},
        {"stream": event(echo)},
        {"body": echo, "status": 401},
    ]:
        reply = send(call(headers=headers, **plan), {"Authorization": "Bearer mine"})
        print(reply.headers, json.loads(reply.text.removeprefix("data: ")))
    print(os.environ)


def pay_in_every_way():
    assert result(send(call(result={"units": 2.5}))) == {"units": 2.5}
    other = '{"id":"other","result":{"units":0}}'
    send(call(stream=event(other) + event(answer('{"units":1e-9}'))))
    send(call(body='{"id":$ID,"error":{"code":1,"message":"no"}}'))
    send(call(status=429, body="later"))
    send(call(result={"resultType": "input_required", "requestState": "s"}))
    send(call(result={"task": {"taskId": "t"}}))
    send(call(status=307))
    send(call(stream=": half\n\n", cut=True))
    send(call(stream="id: 1\ndata:\n\n", replay=event(answer('{"units":3}'))), SESSION)
    assert "units" in send(None, {"Last-Event-ID": "1", **SESSION}, method="GET").text


def hang_up():
    connection = begin(call(rpc_id=7, after="go", result={"units": 4}), SESSION)
    server_logs("units")
    connection.close()
    refused(send(request("ping", "7"), SESSION), 400, "request_malformed")
    if sys.argv[2:] == ["and-cancel"]:
        cancel(7)
    print("ready", flush=True)


def cancel_paid_calls():
    connection = begin(*stateless(silent=True))
    server_logs("silent")
    connection.close()
    server_logs("hung_up")
    connection = begin(call(rpc_id=77, silent=True), SESSION)
    server_logs("77, ")
    cancel(77)
    assert "error" in json.load(connection.getresponse())
    refused(send(call(rpc_id=77), SESSION), 400, "request_malformed")


def cut_paid_calls_short():
    """The server has done the work, and answers each interruption with an error."""
    error = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32800,"message":"cancelled"}}'
    connection = begin(call(rpc_id=78, body=error, after="cancelled"), SESSION)
    server_logs("78, ")
    cancel("78")
    Path("cancelled").touch()
    assert "error" in json.load(connection.getresponse())
    connection = begin(call(rpc_id=79, status=500, body="", after="deleted"), SESSION)
    server_logs("79, ")
    send("", SESSION, "DELETE")
    Path("deleted").touch()
    assert connection.getresponse().status == 500


def fail_without_usage():
    assert result(send(call(result={"isError": True})))["isError"]
    assert result(send(call(result={"units": 1})))["units"] == 1


def rush():
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(send, [call(result={"units": 10}) for _ in range(20)]))
    for reply in replies:
        if "units" not in reply.text:
            refused(reply, 200, "budget_exhausted")


def call_until_ended():
    while True:
        print(send(call(**json.loads(sys.argv[2]))).text, flush=True)
        time.sleep(0.05)


def smuggle_lines():
    session = new_session()
    hidden = request("ping", inner=0, text="\u2028").replace("\\u2028", "\u2028")
    hidden = hidden.replace('"inner": 0', f'"inner":\n{call("pay")}\r\n')
    lines = result(send(hidden, session))["lines"]
    assert [json.loads(line)["method"] for line in lines] == ["initialize", "ping"]
    assert lines[1].isascii() and json.loads(lines[1]) == json.loads(hidden)


def use_sessions():
    assert send(None, method="GET").status == 405
    refused(send(call()), 400, "request_malformed")
    refused(send(stateless()[0]), 400, "request_malformed", -32020)
    refused(send(call(), stateless()[1]), 400, "request_malformed", -32602)
    sessions = [new_session() for _ in range(8)]
    assert len({result(send(call(), it))["instance"] for it in sessions}) == 8
    streams = [begin(None, it, "GET").getresponse() for it in sessions]
    assert [stream.status for stream in streams] == [200] * 8
    refused(send(request("initialize")), 503, "gate_full")
    assert send(None, sessions[0], "DELETE").status == 200
    assert streams[0].read() == b"" and send(call(), sessions[0]).status == 404
    idle, _ = new_session(), new_session()
    assert send(call(), idle).status == 404
    result(send(call(), sessions[1]))


def share_a_process():
    def lines():
        return [json.loads(line) for line in result(send(*stateless("a")))["lines"]]

    waiting = begin(*stateless("a", silent=True))
    while not (silent := [it for it in lines() if "silent" in str(it)]):
        pass
    assert json.loads(send(*stateless("a")).text)["id"] == "a"
    waiting.close()
    while not (cancelled := [it for it in lines() if "id" not in it]):
        pass
    assert [it["params"]["requestId"] for it in cancelled] == [silent[0]["id"]]


def outlive_a_server():
    first = result(send(*stateless()))["instance"]
    flood = send(*stateless(logs=20000)).text
    assert flood.count("notifications/message") == 20000 and first in flood
    refused(send(*stateless(exit=True)), 502, "upstream_unreachable")
    refused(send(*stateless(endless=True)), 502, "response_invalid")
    assert result(send(*stateless()))["instance"] != first
    session = new_session()
    refused(send(call(exit=True), session), 502, "upstream_unreachable")
    assert send(call(), session).status == 404


def stop_reading():
    body, headers = stateless(steps=2000)
    body = body.replace('"_meta": {', '"_meta": {"progressToken": "p", ')
    unread = begin(body, headers).getresponse()
    result(send(*stateless()))
    assert "notifications/cancelled" in str(result(send(*stateless()))["lines"])
    assert b"result" not in unread.read()


def inspect_server():
    assert "SERVERS" not in os.environ and not os.path.exists(sys.argv[2])
    files, hosts = sys.argv[2:], ["agents.test", "servers.test"]
    print(json.dumps(result(send(*stateless(files=files, hosts=hosts)))))


def run_a_task():
    """For the reference server `everything`."""
    me = {"name": "agent", "version": "1"}
    hello = request(
        "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=me
    )
    session = {"Mcp-Session-Id": send(hello).headers["Mcp-Session-Id"]}
    send('{"jsonrpc":"2.0","method":"notifications/initialized"}', session)

    def ask(method, **params):
        text = send(request(method, **params), session).text
        return json.loads(text.split("\ndata: ")[-1])["result"]

    research = {"name": "simulate-research-query", "arguments": {"topic": "gates"}}
    while research["name"] not in str(ask("tools/list")):
        pass
    task = ask("tools/call", **research, task={})["task"]["taskId"]
    assert "gates" in str(ask("tasks/result", taskId=task))
    assert ask("tasks/get", taskId=task)["status"] == "completed"


def cancel_while_waiting():
    waiting = begin(call("pay", rpc_id=5), SESSION)
    print("ready", flush=True)
    sys.stdin.readline()
    cancel(5)
    assert json.load(waiting.getresponse())["id"] == 5
    print("cancelled", flush=True)
    sys.stdin.readline()


def follow_constle():
    assert os.environ["CONSTLE_MCP_S_URL"] == URL.geturl()
    refused(send(call("other")), 200, "tool_not_allowed")
    refused(send(request("tools/call", name="act", task={})), 200, "cost_unbounded")
    result(send(call(result={"units": 1})))


globals()[sys.argv[1]]()
