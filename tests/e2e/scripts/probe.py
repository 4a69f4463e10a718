#!/usr/bin/env python3
"""probe.py ACTION ARGUMENT...: tries one thing, and prints its result or the error's name."""

import ctypes
import errno
import fcntl
import os
import signal
import socket
import sys
import termios
import threading

MIB = 1 << 20


def connect(host, port):
    return socket.create_connection((host, int(port)), timeout=50)


def read_all(stream):
    return stream.makefile("rb").read().decode().strip()


def tcp(host, port):
    return read_all(connect(host, port))


def many(host, port, count):
    streams = [connect(host, port) for _ in range(int(count))]
    return sum(bool(read_all(stream)) for stream in streams)


def udp(host, port):
    stream = socket.socket(type=socket.SOCK_DGRAM)
    stream.settimeout(50)
    stream.connect((host, int(port)))
    stream.send(b"datagram")
    return stream.recv(100).decode()


def unix(path):
    socket.socket(socket.AF_UNIX).connect(path.replace("@", "\0"))
    return "connected"


def resolve(name):
    return socket.gethostbyname(name)


def ask(*labels):
    """Sends the resolver a question that no library would, and returns its RCODE."""
    with open("/etc/resolv.conf") as settings:
        resolver = settings.read().split()[1]
    name = b"".join(bytes([len(label)]) + label.encode() for label in labels)
    stream = socket.socket(type=socket.SOCK_DGRAM)
    stream.sendto(b"id\1\0\0\1\0\0\0\0\0\0" + name + b"\0\0\x10\0\1", (resolver, 53))
    return stream.recv(512)[3] & 15


def flood(count):
    return sum(ask(f"host{n}", "test") == 3 for n in range(int(count)))


def send_and_exit(host, port, length):
    connect(host, port).sendall(b"x" * int(length))
    os._exit(0)


def echo(host, port, mib):
    stream, data = connect(host, port), os.urandom(int(mib) * MIB)

    def send():
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)

    threading.Thread(target=send).start()
    return "intact" if stream.makefile("rb").read() == data else "damaged"


def upgrade(host):
    stream = connect(host, 80)
    head = f"GET / HTTP/1.1\r\nHost: {host}\r\n"
    stream.sendall(f"{head}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode())
    lines = stream.makefile("rb")
    status = lines.readline().split()[1].decode()
    while lines.readline().strip():
        pass
    stream.sendall(b"frame\n")
    return f"{status} {lines.readline().decode().strip()}"


def serve(port):
    listener = socket.create_server(("0.0.0.0", int(port)))
    print("ready", flush=True)
    listener.accept()[0].sendall(b"from inside")
    sys.stdin.read()
    return "served"


def type_ahead():
    fcntl.ioctl(0, termios.TIOCSTI, b" ")
    return "typed"


def occupy(kind, mib):
    """Takes memory of one kind, and keeps it until the input ends."""
    if kind == "thread":
        # The first thread ends, and with it the process's own figures.
        threading.Thread(target=occupy, args=("heap", mib)).start()
        ctypes.CDLL(None).pthread_exit(None)
    heap = []
    if kind == "memfd":
        file = os.memfd_create("held")
    else:
        file = os.open("/dev/shm/held", os.O_WRONLY | os.O_CREAT)
    for _ in range(int(mib)):
        if kind == "heap":
            heap.append(b"x" * MIB)
        else:
            os.write(file, b"x" * MIB)
    sys.stdin.read()
    return "held"


def fork(count):
    for _ in range(int(count)):
        if os.fork() == 0:
            signal.pause()
    sys.stdin.read()
    return "forked"


try:
    print(globals()[sys.argv[1]](*sys.argv[2:]))
except socket.gaierror:
    print("unresolved")
except OSError as error:
    print(errno.errorcode.get(error.errno, error))
