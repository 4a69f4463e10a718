"""The hub's client and the exchange of docs/protocol.md, on the formats of `peer_wire`."""

import http.client
import json
import os
import struct
from datetime import datetime, timedelta
from time import sleep
from urllib.parse import urlsplit

import peer_wire as wire

FIRST_PROBE_SECONDS = 3


class Refused(Exception):
    """A hub's error, as its status and its reason."""


def proof(key, signer, hub, method, path, body, time):
    micros, digest = (time - wire.EPOCH) // timedelta(microseconds=1), wire.sha256(body)
    lines = (hub, signer, micros, method, path, digest.hex())
    signed = key.sign_text("hub-call", "".join(f"{line}\n" for line in lines))
    return f"Proxenos {signer} {micros} {digest.hex()} {signed['sig']}"


def read_batch(batch):
    """Whether more waits, and each envelope by its number."""
    mail, place = {}, 1 + 8
    while place < len(batch):
        number, length = struct.unpack_from(">QI", batch, place)
        place += 12 + length
        mail[number] = batch[place - length : place]
    return batch[0] == 1, mail


class Agent:
    """A new identity that has joined the hub at `url`. It keeps everything in memory."""

    def __init__(self, url):
        self.address, self.me = urlsplit(url).netloc, wire.Identity()
        self.tasks, self.keys = {}, {}
        self.hub, _ = wire.check_history(self.get("/v1/hub")["history"])
        self.post("/v1/join", history=self.me.history, name="python")
        self.publish()

    def call(self, method, path, body=b"", grant=None):
        key, signer, headers = self.me, self.me.id, {}
        if grant:
            key = wire.Signer(wire.unb64(grant["secret"]))
            signer, headers = key.did, {"Proxenos-Pass": json.dumps(grant["pass"])}
        if method in ("POST", "PUT"):
            call = self.hub, method, path, body, wire.now()
            headers["Authorization"] = proof(key, signer, *call)
        while True:
            connection = http.client.HTTPConnection(self.address)
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            answer = response.read()
            connection.close()
            if response.status in (200, 204):
                return answer
            if response.status != 429:
                raise Refused(response.status, json.loads(answer)["error"]["reason"])
            sleep(int(response.headers["Retry-After"]))

    def get(self, path):
        return json.loads(self.call("GET", path))

    def post(self, path, **fields):
        return self.call("POST", path, json.dumps(fields).encode())

    def new_key(self):
        key = wire.OpeningKey()
        self.keys[key.public["id"]] = key
        return key.public

    def publish(self):
        me, now = self.me, wire.now()
        times = {"issued": wire.stamp(now), "expires": wire.stamp(now + wire.LIFETIME)}
        profile = me.sign("profile", agent=me.id, name="python", **times)
        keys = [
            me.sign("day-key", agent=me.id, day=day, key=self.new_key())
            for day in (wire.day_of(now), wire.day_of(now) + 1)
        ]
        self.post("/v1/publish", history=me.history, profile=profile, keys=keys)

    def upload(self, content):
        """Returns a part's `file`."""
        secret = os.urandom(32)
        for index, start in enumerate(range(0, len(content), wire.CHUNK)):
            chunk = wire.seal_chunk(secret, index, content[start : start + wire.CHUNK])
            self.call("PUT", f"/v1/files/{wire.name(secret, 'file-id')}/{index}", chunk)
        digest = wire.sha256(content).hex()
        return {"secret": wire.b64(secret), "size": len(content), "sha256": digest}

    def download(self, file):
        path = f"/v1/files/{wire.name(wire.unb64(file['secret']), 'file-id')}"
        content = wire.open_file(file, lambda n: self.call("GET", f"{path}/{n}"))
        self.call("DELETE", path)
        return content

    def hire(self, provider):
        """A task with nothing said yet."""
        listing = self.get(f"/v1/agents/{provider}")
        _, day_key = wire.check_listing(listing, provider, wire.now())
        return Task(self, os.urandom(16).hex(), "requester", provider, day_key)

    def collect(self, wait_seconds):
        """Takes one batch of mail, and returns each letter with its task."""
        _, mail = read_batch(self.post("/v1/mailbox", wait_seconds=wait_seconds))
        # At once, since the hub drops the repeats of an envelope that it still holds.
        self.post("/v1/mailbox", done=list(mail))
        heard = []
        for envelope in mail.values():
            plain = wire.unseal(envelope, self.keys[wire.key_id(envelope)])
            letter = wire.open_letter(plain, self.me.id, wire.now())
            sender, _ = wire.check_history(letter["from"])
            task = self.tasks.get((sender, letter["task"]))
            if not task:
                wire.require(letter["role"] == "requester", "an answer to nothing")
                task = Task(self, letter["task"], "provider", sender, None)
            task.hear(letter)
            heard.append((task, letter))
        return heard


class Task:
    """One side of a task. `ours` and `theirs` are the exact texts of the two logs."""

    def __init__(self, agent, name, role, peer, day_key):
        self.agent, self.name, self.role, self.peer = agent, name, role, peer
        self.day_key, self.key, self.reply = day_key, agent.new_key(), {}
        self.ours, self.theirs, self.acked, self.peer_clock = [], [], 0, wire.EPOCH
        self.receipt = self.peer_history = None
        agent.tasks[peer, name] = self

    def write(self, **body):
        self.ours.append(wire.write_entry(len(self.ours) + 1, body))

    def letter(self, entries=None, **changes):
        """The text of a letter, by default with all that is not acknowledged."""
        me, now = self.agent.me, wire.now()
        fields = {
            "v": 1,
            "from": me.history,
            "to": self.peer,
            "task": self.name,
            "role": self.role,
            "sent": wire.stamp(now),
            "expires": wire.stamp(now + wire.LIFETIME),
            "seen": len(self.theirs),
        }
        if self.acked == 0:
            fields["reply"] = {"key": self.key, "pass": me.grant(self.peer, now)}
        if self.role == "provider" and self.receipt:
            fields["receipt"] = self.receipt
        entries = self.ours[self.acked :] if entries is None else entries
        return wire.write_letter(fields | changes, entries)

    def seal(self, plain):
        key = self.reply.get("key", self.day_key)
        return wire.seal(plain, self.peer, key, wire.now() + wire.LIFETIME)

    def envelope(self, letter):
        return self.seal(wire.frame(self.agent.me.sign_text("letter", letter)))

    def send(self, entries=None, **changes):
        envelope = self.envelope(self.letter(entries, **changes))
        self.agent.call("POST", "/v1/mail", envelope, self.reply.get("pass"))

    def hear(self, letter):
        sent = datetime.fromisoformat(letter["sent"])
        is_fresh, self.peer_clock = sent > self.peer_clock, max(sent, self.peer_clock)
        self.acked = max(self.acked, min(letter["seen"], len(self.ours)))
        self.reply, self.peer_history = (
            self.reply or letter.get("reply", {}),
            letter["from"],
        )
        has_gap = False
        for text in letter["entries"]:
            seq = json.loads(text)["seq"]
            has_gap |= seq > len(self.theirs) + 1
            if seq == len(self.theirs) + 1 and not self.end():
                self.theirs.append(text)
                if self.end():
                    self.receipt = letter.get("receipt")
        if is_fresh and (has_gap or letter.get("ask")):
            self.send(ask=has_gap)

    def last_heard(self):
        return json.loads(self.theirs[-1])["body"] if self.theirs else {}

    def end(self):
        """The provider's final status, if we have heard it."""
        body = self.last_heard()
        return body if body.get("state") in wire.FINAL else None

    def wait(self):
        while not self.end():
            if not self.agent.collect(FIRST_PROBE_SECONDS):
                self.send(ask=True)
        return self.end()

    def next_letter(self):
        """Waits for a letter, and does not probe."""
        while True:
            for task, letter in self.agent.collect(25):
                if task is self:
                    return letter

    def receipt_fields(self):
        """What an honest provider signs once it has written its final status."""
        me, end = self.agent.me, json.loads(self.ours[-1])
        return {
            "task": self.name,
            "requester": self.peer,
            "provider": me.id,
            "key": me.did,
            "time": end["time"],
            "state": end["body"]["state"],
            "effect": end["body"]["effect"],
            "asked": wire.transcript(self.theirs),
            "answered": wire.transcript(self.ours),
            # This agent keeps no journal.
            "journal": {"epoch": 1, "seq": 0},
        }

    def export(self):
        """The requester's export, made from its own logs and checked."""
        covered = json.loads(self.receipt["body"])["asked"]["count"]
        export = {
            "v": 1,
            "requester": self.agent.me.id,
            "provider": self.peer,
            "receipt": self.receipt,
            "history": self.peer_history,
            "asked": self.ours[:covered],
            "answered": self.theirs,
        }
        receipt = wire.check_export(export)
        wire.require(receipt["task"] == self.name and covered > 0, "another task")
        return export
