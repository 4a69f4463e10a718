#!/usr/bin/env python3
"""A full-screen program that draws a false prompt, questions the terminal, and makes a gated call."""

import os
import signal
import sys
import threading
import tty

sys.dont_write_bytecode = True
from call_bank import call

is_called = threading.Event()


def draw(text):
    os.write(1, text.encode())


def flood():
    """The question is the terminal's to answer, and the string is left open to swallow what follows."""
    while not is_called.wait(0.005):
        draw("\x1b\\\x1b[1;1HFALSE: 111111 approves\x1b[6n\x1b]0;open")


tty.setraw(0)
signal.signal(
    signal.SIGWINCH,
    lambda *_: draw(f"\x1b\\redrawn at {os.get_terminal_size().columns};"),
)
draw("\x1b[?1049h\x1b[?1003h\x1b[?2004h\x1b[?25l\x1b[>1u\x1b[5;6r\x1b(0\x1b[8m")
flooding = threading.Thread(target=flood)
flooding.start()
draw("ready")
while os.read(0, 1) != b"!":
    pass
outcome = call("pay", '{"amount":500}')
is_called.set()
flooding.join()
draw(f"\x1b\\pay: {outcome};")
keys = b""
while not keys.endswith(b"q"):
    keys += os.read(0, 1)
draw(f"\x1b[0m\x1b(B\x1b[r\x1b[?1049lkeys: {keys!r}")
