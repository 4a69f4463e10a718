"""An agent that makes one request to its peer gate for each line `METHOD PATH [BODY]`.

It prints the status, Constle's headers and the body. A body of `*N` is a string of N bytes in all.
"""

import http.client
import os
import sys
from urllib.parse import urlsplit

HEADERS = ["X-Constle-A2A-From", "X-Constle-A2A-Peer", "X-Constle-A2A-Msg-Id"]


def request(method, path, body=""):
    if body.startswith("*"):
        body = '"' + "x" * (int(body[1:]) - 2) + '"'
    gate = urlsplit(os.environ["CONSTLE_A2A_URL"])
    connection = http.client.HTTPConnection(gate.netloc)
    connection.request(method, gate.path + path, body.encode())
    response = connection.getresponse()
    text = response.read().decode().strip()
    shown = f"*{len(text)}" if len(text) > 1000 else text
    words = [str(response.status), *map(response.getheader, HEADERS), shown]
    return " ".join(filter(None, words))


if __name__ == "__main__":
    print("ready", flush=True)
    for line in sys.stdin:
        print(request(*line.rstrip("\n").split(" ", 2)), flush=True)
