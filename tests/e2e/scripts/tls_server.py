#!/usr/bin/env python3
"""Serves HTTPS on loopback with ./cert.pem and ./key.pem. Prints its port, then each name asked for."""

import contextlib
import socket
import ssl

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert.pem", "key.pem")
context.sni_callback = lambda _socket, name, _context: print(name, flush=True)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    client, _ = listener.accept()
    with contextlib.suppress(OSError), context.wrap_socket(client, True) as stream:
        stream.recv(65536)
        stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nsecure\n")
