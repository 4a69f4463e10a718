"""A peer of the real binary. Its arguments are the part to play, the hub's URL, and the binary's id.

It prints its id, waits for a line, and plays the part. What it found is its last line, as JSON.
"""

import json
import os
import re
import sys
from datetime import timedelta
from pathlib import Path

import peer_wire as wire
from peer_agent import Agent, Refused

# More than a node records in an hour.
FLOOD = 1100


def request(agent, provider, skill, *parts):
    task = agent.hire(provider)
    task.write(
        kind="message", skill=skill, message={"parts": parts or [{"text": "hi"}]}
    )
    return task


def facts(status):
    return " ".join(status[f] for f in ("state", "effect", "reason") if f in status)


def outcome(task):
    task.send()
    return facts(task.wait())


def hire(agent, provider):
    """Sends text and a file of two chunks, and then repeats itself as if the answer were lost."""
    content = os.urandom(wire.CHUNK + 9)
    file = {"file": agent.upload(content), "filename": "noise"}
    task = request(agent, provider, "shout", {"text": 'say "é"'}, file)
    task.write(kind="from-a-later-version", amount=1.5)
    found = {"outcome": outcome(task), "export": task.export()}
    text, file = task.end()["artifacts"][0]["parts"]
    assert agent.download(file["file"]) == content

    task.send(task.ours, seen=0, ask=True)
    again = task.next_letter()
    while not again["entries"]:
        again = task.next_letter()
    assert (again["entries"][-1], again["receipt"]) == (task.theirs[-1], task.receipt)
    return found | {"text": text["text"]}


def serve(agent, _):
    """Answers one task. Its text says what to do wrong, if anything."""
    while True:
        for task, _ in agent.collect(25):
            text = task.last_heard()["message"]["parts"][0]["text"]
            if text != "ask me":
                return answer(task, text)
            if not task.ours:
                question = {"parts": [{"text": "which one?"}]}
                task.write(kind="status", state="input-required", message=question)
                task.send()


def answer(task, text):
    def finish(result):
        artifacts = [{"artifactId": "result", "parts": [{"text": result}]}]
        task.write(kind="status", state="completed", effect="OK", artifacts=artifacts)

    def with_other_text(log):
        return wire.transcript([re.sub('("text": ?")', r"\1not ", e) for e in log])

    task.write(kind="status", state="working")
    finish(text.upper())
    lies = {
        "misquote": {"asked": with_other_text(task.theirs)},
        "no request": {"asked": wire.transcript([])},
        "other result": {"answered": with_other_text(task.ours)},
        "other task": {"task": os.urandom(16).hex()},
        "other requester": {"requester": task.agent.me.id},
        "other effect": {"effect": "FAILED"},
    }
    fields, signer = task.receipt_fields() | lies.get(text, {}), task.agent.me
    if text == "other key":
        signer = wire.Identity()
        fields["key"] = signer.did
    if text != "no receipt":
        task.receipt = signer.sign("receipt", **fields)
    if text == "last entry first":
        task.send(task.ours[-1:])
        while not task.next_letter().get("ask"):
            pass
    else:
        task.send()
    return task.name


def overtake(agent, provider):
    """Sends a cancel, then the request that it cancels, and then another request."""
    task, answers = request(agent, provider, "shout"), []
    task.write(kind="cancel")
    for envelope in [task.envelope(task.letter([e])) for e in reversed(task.ours)]:
        agent.call("POST", "/v1/mail", envelope)
        answers += [facts(json.loads(e)["body"]) for e in task.next_letter()["entries"]]
    return [*answers, outcome(request(agent, provider, "shout"))]


def replay(agent, provider):
    """Is refused, waits to be allowed, and sends the same request again, and then a new one."""
    task = request(agent, provider, "shout")
    first = outcome(task)
    print("refused", flush=True)
    input()
    task.theirs, task.acked = [], 0
    return [first, outcome(task), outcome(request(agent, provider, "shout"))]


def garbage(agent, provider):
    """Sends one bad envelope of each sort, and then a good one. Returns what the hub said."""
    task, now = request(agent, provider, "shout"), wire.now()
    good, body = task.envelope(task.letter()), json.loads(task.ours[0])["body"]
    forged = wire.Identity().sign_text("letter", task.letter())
    mislabelled = agent.me.sign_text("receipt", task.letter())
    day, far = timedelta(days=1), wire.LIFETIME * 2

    def letter(entries=None, **changes):
        return task.envelope(task.letter(entries, **changes))

    def entry(seq=1, time=None, **changes):
        return wire.write_entry(seq, body | changes, time)

    envelopes = {
        "too short": good[:1000],
        "other version": b"\2" + good[1:],
        "too large": good.ljust((5 << 20) + 1),
        "nobody's": good[:1] + bytes(32) + good[33:],
        "expired header": wire.seal(b"x", provider, task.day_key, now - day),
        "noise": good[:73] + os.urandom(2000),
        "unknown key": good[:33] + bytes(16) + letter()[49:],
        "other name": good[:49] + bytes(16) + good[65:],
        "no frame": task.seal(b"\xff" * 100),
        "no JSON": task.envelope("{"),
        "deep JSON": task.envelope("[" * 100_000),
        "later letter": letter(v=2),
        "no history": letter(**{"from": []}),
        "forged": task.seal(wire.frame(forged)),
        "other label": task.seal(wire.frame(mislabelled)),
        "passed on": letter(to=agent.me.id),
        "expired letter": letter(expires=wire.stamp(now - day)),
        "old request": letter([entry(time=now - far)]),
        "future letter": letter(sent=wire.stamp(now + day)),
        "entry 0": letter([entry(0)]),
        "gap": letter([entry(1), entry(3)]),
        "repeated key": letter([entry()[:-1] + ', "seq": 2}']),
        "provider's kind": letter([entry(kind="status", state="completed")]),
        "long skill": letter([entry(skill="x" * 257)]),
        "answer to nothing": letter([], role="provider"),
    }
    said = []
    for what, envelope in envelopes.items():
        try:
            agent.call("POST", "/v1/mail", envelope)
            said.append([what, "taken"])
        except Refused as refusal:
            said.append([what, "{} {}".format(*refusal.args)])
    return {"hub": said, "outcome": outcome(task)}


def flood(agent, provider):
    """Sends many requests. Returns how many, and the answers that came."""
    tasks = [request(agent, provider, "shout") for _ in range(FLOOD)]
    for task in tasks:
        task.send()
        if task is tasks[FLOOD // 4]:
            print("flooding", flush=True)
    # Mail is taken in order, so the node has then seen them all.
    tasks[-1].wait()
    answers = {facts(task.end()) for task in tasks if task.end()}
    return {"sent": FLOOD, "answers": sorted(answers)}


def main(part, *arguments):
    if part == "verify":
        return wire.check_export(json.loads(Path(arguments[0]).read_bytes()))
    parts = {f.__name__: f for f in (hire, serve, overtake, replay, garbage, flood)}
    agent = Agent(arguments[0])
    print(agent.me.id, "ready", flush=True)
    input()
    return parts[part](agent, *arguments[1:])


print(json.dumps(main(*sys.argv[1:])))
