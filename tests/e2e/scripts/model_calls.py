#!/usr/bin/env python3
"""model_calls.py HOW COUNT LIMIT [PROMPT]: makes COUNT chat calls at once, and counts how they end.

HOW is `whole`, `stream`, `hang-up` (leave after a stream's first line), `mixed` (each of those in
turn), or `abandon` (ask for a whole answer, and leave when a line arrives on the standard input).
"""

import json
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

HOW, COUNT, LIMIT, PROMPT = [*sys.argv[1:], "hi"][:4]
URL = urlsplit(os.environ["OPENAI_BASE_URL"])


def call(number):
    how = ("whole", "stream", "hang-up")[number % 3] if HOW == "mixed" else HOW
    request = {
        "model": "small",
        "max_tokens": int(LIMIT),
        "stream": how in ("stream", "hang-up"),
        "messages": [{"role": "user", "content": PROMPT}],
    }
    connection = HTTPConnection(URL.netloc)
    try:
        connection.request("POST", f"{URL.path}/chat/completions", json.dumps(request))
        if how == "abandon":
            sys.stdin.readline()
            return "left"
        response = connection.getresponse()
        if response.status != 200:
            return json.load(response)["error"]["code"]
        response.readline()
        if how == "hang-up":
            return "left"
        while response.read(1 << 20):
            pass
        return "ok"
    except IncompleteRead:
        return "broken"
    finally:
        connection.close()


with ThreadPoolExecutor(int(COUNT)) as pool:
    ends = Counter(pool.map(call, range(int(COUNT))))
print(json.dumps(ends, sort_keys=True))
