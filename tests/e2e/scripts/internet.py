#!/usr/bin/env python3
"""unshare -rnm internet.py COMMAND...: runs a command in a small internet with no way out.

Every address is on the namespace's own loopback. Port 80 answers `hello`, port 7000 speaks
first, UDP 7000 echoes, 3128 is a proxy, and the resolver knows nothing beyond /etc/hosts.
Whatever reaches one of them is appended to ../outside.log.
"""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

HOSTS = """127.0.0.1 localhost loop.test proxy.test
11.0.0.1 public.test a.public.test a.b.public.test notpublic.test direct.test
11.0.0.2 other.test
10.0.0.1 wiki.test
"""
HELLO = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nhello\n"
PASSWORD = "Basic bWU6aHVudGVyMg=="  # me:hunter2
ROOT = Path.cwd().parent


def run(*command):
    subprocess.run(command, check=True)


def log(line):
    with open(ROOT / "outside.log", "a") as file:
        print(line, file=file)


def read_head(stream):
    return list(iter(lambda: stream.readline().decode().strip(), ""))


def web(client):
    read_head(client.makefile("rb"))
    client.sendall(HELLO)


def greet(client):
    client.sendall(b"greeting\n")


def proxy(client):
    """Plays the far end of each tunnel itself."""
    head = read_head(client.makefile("rb"))
    log(head[0])
    headers = [line.split(": ", 1) for line in head[1:]]
    if ("proxy-authorization", PASSWORD) not in [(n.lower(), v) for n, v in headers]:
        client.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
    elif not head[0].startswith("CONNECT"):
        client.sendall(HELLO)
    elif ":80 " in head[0]:
        client.sendall(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
    else:
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\ntunnelled\n")


def accept(listener, serve):
    while True:
        with listener.accept()[0] as client:
            address, port = client.getsockname()[:2]
            if serve is not proxy:
                log(f"tcp {address.removeprefix('::ffff:')} {port}")
            serve(client)


def receive(listener, kind):
    while True:
        data, sender = listener.recvfrom(512)
        log(kind)
        no_such_name = data[:2] + b"\x81\x83" + data[4:]
        listener.sendto(no_such_name if kind == "dns" else data, sender)


def start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("this needs a network namespace of its own")
run("ip", "link", "set", "lo", "up")
for own in ["11.0.0.1/32", "11.0.0.2/32", "10.0.0.1/32", "fd00::1/128"]:
    run("ip", "address", "add", own, "dev", "lo", *["nodad"] * (":" in own))
for name, content in [
    ("hosts", HOSTS),
    ("resolv.conf", "nameserver 127.0.0.1\n"),
    ("nsswitch.conf", "passwd: files\nhosts: files dns\n"),
]:
    (ROOT / name).write_text(content)
    if os.path.exists(f"/etc/{name}"):
        run("mount", "--bind", ROOT / name, f"/etc/{name}")
if os.path.isdir("/run/nscd"):
    # It would ask the real resolver on our behalf.
    run("mount", "-t", "tmpfs", "none", "/run/nscd")
(ROOT / "outside.log").write_text("")
for port, serve in [(80, web), (7000, greet), (3128, proxy)]:
    both = {"family": socket.AF_INET6, "dualstack_ipv6": True}
    start(accept, socket.create_server(("::", port), **both), serve)
for address, kind in [(("127.0.0.1", 53), "dns"), (("11.0.0.1", 7000), "udp")]:
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind(address)
    start(receive, listener, kind)
sys.exit(subprocess.call(sys.argv[1:]))
