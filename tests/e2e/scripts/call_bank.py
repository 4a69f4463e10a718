#!/usr/bin/env python3
"""Calls tools of the server `bank`: call_bank.py TOOL ARGUMENTS..., where @FILE reads the arguments."""

import json
import os
import sys
import urllib.request


def call(tool, arguments):
    """Returns `done`, or the whole of any other reply. The arguments are sent as they are written."""
    if arguments.startswith("@"):
        with open(arguments[1:], encoding="utf-8") as file:
            arguments = file.read()
    params = f'{{"name":{json.dumps(tool)},"arguments":{arguments}}}'
    body = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    request = urllib.request.Request(
        os.environ["PROXENOS_MCP_BANK_URL"], body.encode(), headers
    )
    with urllib.request.urlopen(request) as response:
        reply = response.read().decode()
    return "done" if '"paid"' in reply else " ".join(reply.split())


if __name__ == "__main__":
    for tool, arguments in zip(sys.argv[1::2], sys.argv[2::2]):
        print(f"{tool}: {call(tool, arguments)}", flush=True)
