"""Posts each line of its input to a sandbox's delegation tools, and prints each answer as a line.

Its arguments are further headers, as NAME:VALUE.
"""

import http.client
import os
import sys
import threading
from urllib.parse import urlsplit

URL = urlsplit(os.environ["PROXENOS_MCP_URL"])
HEADERS = {"Content-Type": "application/json"} | dict(
    word.split(":", 1) for word in sys.argv[1:]
)
printing = threading.Lock()


def post(line):
    connection = http.client.HTTPConnection(URL.netloc)
    connection.request("POST", URL.path, line, HEADERS)
    if answer := connection.getresponse().read():
        with printing:
            print(answer.decode(), flush=True)


for line in sys.stdin.buffer:
    threading.Thread(target=post, args=[line], daemon=True).start()
