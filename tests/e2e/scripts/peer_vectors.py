"""Checks the test vectors in the file that it is given, and prints the name of each."""

import json
import sys
from datetime import datetime
from pathlib import Path

import peer_wire as wire
from peer_agent import proof, read_batch
from peer_wire import b64, unb64

VECTORS = json.loads(Path(sys.argv[1]).read_bytes())
NOW = datetime.fromisoformat(VECTORS.pop("now"))


def identity(party):
    return wire.Identity(unb64(VECTORS[party]["seed"]), VECTORS[party]["history"])


def opening_key(party):
    return wire.OpeningKey(unb64(VECTORS[party]["opening_secret"]))


def check_party(vector):
    made = wire.Identity(unb64(vector["seed"]))
    assert wire.check_history(vector["history"]) == (vector["id"], vector["key"])
    assert made.did == vector["key"]
    assert made.next == json.loads(vector["history"][0]["event"])["next"]


def check_derive(vector):
    inputs = unb64(vector["secret"]), vector["purpose"], vector["context"].encode()
    assert b64(wire.derive(*inputs)) == vector["derived"]
    assert wire.name(*inputs) == vector["name"]


def check_padding(vector):
    assert [[length, wire.padded(length)] for length, _ in vector] == vector


def check_roots(vector):
    for tree in vector:
        assert wire.transcript([chr(n) for n in range(tree["count"])]) == tree


def check_listing(vector):
    profile, key = wire.check_listing(vector, identity("provider").id, NOW)
    assert profile["card"]["skills"][0]["id"] == "count"
    assert key == opening_key("provider").public


def check_envelope(vector):
    requester, provider = identity("requester"), identity("provider")
    envelope, key = unb64(vector["bytes"]), opening_key("provider")
    _, to, key_id, _, expires = wire.HEADER.unpack_from(envelope)
    assert (to, key_id.hex()) == (wire.id_bytes(provider.id), key.public["id"])
    assert expires == (NOW + wire.LIFETIME).timestamp()

    plain = wire.unseal(envelope, key)
    assert plain == wire.frame(requester.sign_text("letter", vector["letter"]["body"]))
    assert plain == wire.frame(vector["letter"])
    letter = wire.open_letter(plain, provider.id, NOW)
    assert letter["entries"] == VECTORS["export"]["asked"]
    assert letter["reply"]["key"] == opening_key("requester").public

    def meaning(grant):
        return wire.open_signed("pass", grant["pass"], requester.did), grant["secret"]

    assert meaning(letter["reply"]["pass"]) == meaning(
        requester.grant(provider.id, NOW)
    )


def check_file(vector):
    secret, content = unb64(vector["reference"]["secret"]), unb64(vector["content"])
    assert wire.name(secret, "file-id") == vector["blob"]
    for index in (0, 258):
        assert b64(wire.seal_chunk(secret, index, content)) == vector[f"chunk_{index}"]
    opened = wire.open_file(vector["reference"], lambda n: unb64(vector[f"chunk_{n}"]))
    assert opened == content


def check_export(vector):
    receipt = wire.check_export(vector)
    assert (receipt["provider"], receipt["effect"]) == (identity("provider").id, "OK")
    try:
        wire.check_export(vector | {"asked": [vector["asked"][0] + " "]})
    except wire.Invalid:
        return
    raise AssertionError("another request fits the receipt")


def check_proof(vector):
    me = identity("requester")
    call = vector["hub"], vector["method"], vector["path"], vector["body"].encode()
    assert proof(me, me.id, *call, NOW) == vector["authorization"]


def check_batch(vector):
    mail = {number: unb64(envelope) for number, envelope in vector["mail"]}
    assert read_batch(unb64(vector["bytes"])) == (vector["more"], mail)


CHECKS = {
    "requester": check_party,
    "provider": check_party,
    "derive": check_derive,
    "padding": check_padding,
    "roots": check_roots,
    "listing": check_listing,
    "envelope": check_envelope,
    "file": check_file,
    "export": check_export,
    "proof": check_proof,
    "batch": check_batch,
}

for title, vector in VECTORS.items():
    CHECKS[title](vector)
    print(title)
