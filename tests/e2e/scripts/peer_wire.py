"""A second implementation of the formats in docs/protocol.md. It shares no code with the first."""

import base64
import hashlib
import json
import os
import re
import struct
from datetime import UTC, datetime, timedelta

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import ed25519, mlkem, x25519
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

SUITE = hpke.Suite(
    hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305
)
HEADER = struct.Struct(">B32s16s16sq")
BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LIFETIME = timedelta(days=7)
SKEW = timedelta(minutes=5)
CHUNK = 1 << 20
FINAL = {"completed", "failed", "canceled", "rejected"}


class Invalid(Exception):
    """Something that the protocol says to refuse."""


def require(holds, fault):
    if not holds:
        raise Invalid(fault)


def b64(data):
    return base64.b64encode(data).decode()


def unb64(text):
    return base64.b64decode(text, validate=True)


def sha256(data):
    return hashlib.sha256(data).digest()


def now():
    return datetime.now(UTC)


def stamp(time):
    return time.isoformat().replace("+00:00", "Z")


def day_of(time):
    return (time - EPOCH).days


def label(kind):
    return f"proxenos/{kind}/v1\n".encode()


def derive(secret, purpose, context=b""):
    return HKDF(hashes.SHA256(), 32, None, label(purpose) + context).derive(secret)


def name(secret, purpose, context=b""):
    return derive(secret, purpose, context)[:16].hex()


def padded(length):
    if length < 2:
        return length
    exponent = length.bit_length() - 1
    step = 1 << (exponent - exponent.bit_length())
    return -(-length // step) * step


def pad(data):
    return data.ljust(padded(len(data)), b"\0")


def root(leaves):
    if len(leaves) < 2:
        return sha256(b"\0" + leaves[0] if leaves else b"")
    split = 1 << ((len(leaves) - 1).bit_length() - 1)
    return sha256(b"\1" + root(leaves[:split]) + root(leaves[split:]))


def transcript(texts):
    return {"count": len(texts), "root": root([t.encode() for t in texts]).hex()}


class Signer:
    """An Ed25519 key."""

    def __init__(self, secret):
        self.secret = secret
        self.private = ed25519.Ed25519PrivateKey.from_private_bytes(secret)
        self.public = self.private.public_key().public_bytes_raw()
        number, digits = int.from_bytes(b"\xed\x01" + self.public), ""
        while number:
            number, digit = divmod(number, 58)
            digits = BASE58[digit] + digits
        self.did = f"did:key:z{digits}"

    def sign_text(self, kind, text):
        return {
            "body": text,
            "sig": b64(self.private.sign(label(kind) + text.encode())),
        }

    def sign(self, kind, /, **fields):
        return self.sign_text(kind, json.dumps({"v": 1, **fields}))


def public_bytes(did):
    number = 0
    for digit in did.removeprefix("did:key:z"):
        number = number * 58 + BASE58.index(digit)
    require(number >> 256 == 0xED01, "not an Ed25519 key")
    return number.to_bytes(34)[2:]


def open_signed(kind, signed, did):
    key = ed25519.Ed25519PublicKey.from_public_bytes(public_bytes(did))
    try:
        key.verify(unb64(signed["sig"]), label(kind) + signed["body"].encode())
    except InvalidSignature:
        raise Invalid(f"the {kind} is not signed by {did}") from None
    fields = json.loads(signed["body"])
    require(fields["v"] == 1, "an unknown version")
    return fields


def commitment(public):
    return sha256(label("next-key") + public).hex()


def check_history(history):
    """Returns its id and its newest key."""
    prev, before = "0" * 64, None
    for index, signed in enumerate(history):
        text = signed["event"]
        require(len(text.encode()) <= 1024, "too long")
        key = json.loads(text)["key"]
        event = open_signed("key-event", {"body": text, "sig": signed["sig"]}, key)
        require((event["index"], event["prev"]) == (index, prev), "out of place")
        require((event["kind"] == "inception") == (index == 0), "the wrong kind")
        if before:
            require(before["next"] == commitment(public_bytes(key)), "the wrong key")
        prev, before = sha256(text.encode()).hex(), event
    digits = base64.b32encode(sha256(history[0]["event"].encode())).decode()
    return "did:proxenos:" + digits.rstrip("=").lower(), key


def id_bytes(agent):
    return base64.b32decode(agent.removeprefix("did:proxenos:").upper() + "====")


class Identity(Signer):
    """A new identity, or the one that `seed` gave `history`."""

    def __init__(self, seed=None, history=None):
        seed = seed or os.urandom(32)
        first, second = (derive(seed, "identity-key", n.to_bytes(4)) for n in (0, 1))
        super().__init__(first)
        self.next = commitment(Signer(second).public)
        event = self.sign(
            "key-event",
            index=0,
            kind="inception",
            time=stamp(now()),
            key=self.did,
            next=self.next,
            prev="0" * 64,
        )
        self.history = history or [{"event": event["body"], "sig": event["sig"]}]
        self.id, _ = check_history(self.history)

    def grant(self, peer, time):
        period = day_of(time) // 14
        secret = derive(self.secret, "pass-holder", id_bytes(peer) + period.to_bytes(4))
        signed = self.sign(
            "pass",
            issuer=self.id,
            holder=Signer(secret).did,
            known=True,
            expires=stamp(EPOCH + timedelta(days=(period + 2) * 14)),
        )
        return {"pass": signed, "secret": b64(secret)}


class OpeningKey:
    """A day key or a task key. `public` is its sealing key."""

    def __init__(self, secret=None):
        secret = secret or os.urandom(32)
        expanded = hashlib.shake_256(derive(secret, "x-wing")).digest(96)
        halves = (
            mlkem.MLKEM768PrivateKey.from_seed_bytes(expanded[:64]),
            x25519.X25519PrivateKey.from_private_bytes(expanded[64:]),
        )
        self.private = hpke.MLKEM768X25519PrivateKey(*halves)
        key = b"".join(half.public_key().public_bytes_raw() for half in halves)
        self.public = {"id": name(secret, "key-id"), "key": b64(key)}


def check_listing(listing, agent, time):
    """Returns the profile, and the key to seal a request to."""
    found, key = check_history(listing["history"])
    profile = open_signed("profile", listing["profile"], key)
    day_key = open_signed("day-key", listing["key"], key)
    require(found == profile["agent"] == day_key["agent"] == agent, "another agent's")
    require(datetime.fromisoformat(profile["expires"]) > time, "an old profile")
    hour = timedelta(hours=1)
    require(day_of(time - hour) <= day_key["day"] <= day_of(time + hour), "an old key")
    return profile, day_key["key"]


def write_entry(seq, body, time=None):
    fields = {"seq": seq, "time": stamp(time or now()), "salt": os.urandom(16).hex()}
    return json.dumps({**fields, "body": body})


def write_letter(fields, entries):
    """The entries are spliced in, so that their exact text is kept."""
    return f'{json.dumps(fields)[:-1]}, "entries": [{", ".join(entries)}]}}'


def children(text):
    """The exact texts in a valid JSON array, or of an object's keys and values in turn."""
    between, decoder = re.compile(r"[\s,:]*"), json.JSONDecoder()
    text, end = text.strip()[1:-1], 0
    while (start := between.match(text, end).end()) < len(text):
        _, end = decoder.raw_decode(text, start)
        yield text[start:end]


def exact_entries(letter):
    items = list(children(letter))
    fields = dict(zip(map(json.loads, items[::2]), items[1::2], strict=True))
    return list(children(fields.get("entries", "[]")))


def frame(signed):
    text = signed["body"].encode()
    return pad(unb64(signed["sig"]) + len(text).to_bytes(4) + text)


def seal(plain, to, key, expires):
    names = bytes.fromhex(key["id"]), os.urandom(16)
    header = HEADER.pack(1, id_bytes(to), *names, int(expires.timestamp()))
    raw = unb64(key["key"])
    public = hpke.MLKEM768X25519PublicKey(
        mlkem.MLKEM768PublicKey.from_public_bytes(raw[:1184]),
        x25519.X25519PublicKey.from_public_bytes(raw[1184:]),
    )
    return header + SUITE.encrypt(plain, public, info=label("envelope") + header)


def key_id(envelope):
    return HEADER.unpack_from(envelope)[2].hex()


def unseal(envelope, key):
    header, sealed = envelope[: HEADER.size], envelope[HEADER.size :]
    require(header[0] == 1, "an unknown version")
    return SUITE.decrypt(sealed, key.private, info=label("envelope") + header)


def open_letter(plain, recipient, time):
    """The letter's fields, with `entries` as exact texts."""
    text = plain[68 : 68 + int.from_bytes(plain[64:68])].decode()
    _, key = check_history(json.loads(text)["from"])
    letter = open_signed("letter", {"body": text, "sig": b64(plain[:64])}, key)
    sent, expires = (datetime.fromisoformat(letter[f]) for f in ("sent", "expires"))
    require(letter["to"] == recipient, "for someone else")
    require(time < expires and time - LIFETIME <= sent <= time + SKEW, "not current")
    return {**letter, "entries": exact_entries(text)}


def seal_chunk(secret, index, chunk):
    cipher = ChaCha20Poly1305(derive(secret, "file-key"))
    return cipher.encrypt(index.to_bytes(12), pad(chunk), None)


def open_file(file, fetch):
    """`fetch` gives the encrypted chunk with an index."""
    cipher, content = ChaCha20Poly1305(derive(unb64(file["secret"]), "file-key")), b""
    for index, start in enumerate(range(0, file["size"], CHUNK)):
        length = min(CHUNK, file["size"] - start)
        chunk = cipher.decrypt(index.to_bytes(12), fetch(index), None)
        require(len(chunk) == padded(length), "a chunk of the wrong length")
        content += chunk[:length]
    require(sha256(content).hex() == file["sha256"], "another file")
    return content


def check_export(export):
    """Returns what the provider signed."""
    provider, key = check_history(export["history"])
    receipt = open_signed("receipt", export["receipt"], key)
    require(receipt["key"] == key, "another key")
    require(receipt["provider"] == export["provider"] == provider, "another provider")
    require(receipt["requester"] == export["requester"], "another requester")
    for log in ("asked", "answered"):
        require(receipt[log] == transcript(export[log]), f"not what was {log}")
    end = json.loads(export["answered"][-1])["body"]
    for fact in ("state", "effect", "reason"):
        require(receipt.get(fact) == end.get(fact), f"another {fact}")
    return receipt
