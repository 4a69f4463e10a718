#!/usr/bin/env python3
"""A second implementation of Constle's envelopes. OpenSSL signs, with the key in NAME.pem.

did NAME               prints the key's did:key, and makes the key if need be
seal NAME TO MEMBERS   prints a call; the JSON object MEMBERS replaces its members, and `age` dates it back
open ENVELOPE          verifies it, and prints it
serve NAME             answers calls, in the way that each one's body asks for
"""

import base64
import json
import os
import secrets
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
MULTICODEC = b"\xed\x01"
PUBLIC_KEY_DER = bytes.fromhex("302a300506032b6570032100")


def openssl(words, **files):
    """Runs OpenSSL. Each keyword is an option that names a file with that content."""
    with tempfile.TemporaryDirectory() as directory:
        command = ["openssl", *words.split()]
        for option, content in files.items():
            Path(directory, option).write_bytes(content)
            command += [f"-{option}", f"{directory}/{option}"]
        return subprocess.check_output(command)


def did(name):
    if not os.path.exists(f"{name}.pem"):
        openssl(f"genpkey -algorithm ed25519 -out {name}.pem")
    public = openssl(f"pkey -in {name}.pem -pubout -outform DER")[-32:]
    number, digits = int.from_bytes(MULTICODEC + public, "big"), ""
    while number:
        number, digit = divmod(number, 58)
        digits = BASE58[digit] + digits
    return f"did:key:z{digits}"


def seal(name, to, members):
    sent = datetime.now(UTC) - timedelta(seconds=members.pop("age", 0))
    envelope = {
        "from": did(name),
        "to": to,
        "msg_id": secrets.token_hex(16),
        "timestamp": sent.isoformat(),
        **members,
    }
    unsigned = json.dumps(envelope, separators=(",", ":"))
    signature = openssl(
        f"pkeyutl -sign -rawin -inkey {name}.pem", **{"in": unsigned.encode()}
    )
    return f'{unsigned[:-1]},"sig":"{base64.b64encode(signature).decode()}"}}'


def verified(wire):
    envelope, number = json.loads(wire), 0
    for digit in envelope["from"].removeprefix("did:key:z"):
        number = number * 58 + BASE58.index(digit)
    public = number.to_bytes(34, "big").removeprefix(MULTICODEC)
    signature = envelope.pop("sig")
    unsigned = wire.removesuffix(f',"sig":"{signature}"}}') + "}"
    openssl(
        "pkeyutl -verify -rawin -pubin -keyform DER",
        inkey=PUBLIC_KEY_DER + public,
        sigfile=base64.b64decode(signature, validate=True),
        **{"in": unsigned.encode()},
    )
    return envelope


def respond(name, wire):
    """The status and body of the response to a call."""
    call = verified(wire)
    caller, wish = call["from"], call.get("body")
    members = {"in_reply_to": call["msg_id"], "body": {"secret": wish}}
    match wish:
        case "forged":
            return 200, seal(name, caller, members).replace("forged", "FORGED")
        case "by another":
            return 200, seal("stranger", caller, members)
        case "for another":
            return 200, seal(name, did("stranger"), members)
        case "to another call":
            return 200, seal(name, caller, {**members, "in_reply_to": "0" * 32})
        case "to no call":
            return 200, seal(name, caller, {"body": members["body"]})
        case "mirrored":
            return 200, wire
        case "unsigned":
            return 200, json.dumps(members)
        case "oversized":
            return 200, seal(name, caller, members).ljust((10 << 20) + 1)
        case "moved":
            return 307, "secret"
    return 200, seal(name, caller, members)


def serve(name):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            wire = self.rfile.read(int(self.headers["Content-Length"])).decode()
            print(self.path, self.headers["Content-Type"], flush=True)
            status, body = respond(name, wire)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, "ready", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["did", name]:
            print(did(name))
        case ["seal", name, to, members]:
            print(seal(name, to, json.loads(members)))
        case ["open", wire]:
            print(json.dumps(verified(wire)))
        case ["serve", name]:
            serve(name)
        case _:
            sys.exit(__doc__)
