"""A Modbus TCP device, as unit 7 on a port of loopback, served by pymodbus.

It prints its address, `connected` for each client, and `write FUNCTION ADDRESS VALUES` for each write.
Holding register 0 starts as 215, input register 0 is 65533, and discrete input 3 is on.
Holding registers from 10 each have a fault, and there are none from 20.
"""

import asyncio
import os

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

CLAMPED, LATE, UNREADABLE, BROKEN, SILENT, FATAL = range(10, 16)
READ = 3
late = []


def say(line):
    os.write(1, f"{line}\n".encode())


async def act(function, _start, address, _count, registers, values):
    if values:
        say(f"write {function} {address} {[int(value) for value in values]}")
    if address == CLAMPED and values:
        values[0] = min(values[0], 100)
    elif address == LATE and values:
        late[:] = [values[0], registers[LATE], registers[LATE]]
        values[0] = registers[LATE]
    elif address == LATE and function == READ and late:
        registers[LATE] = late.pop()
    elif address == UNREADABLE and function == READ:
        return ExcCodes.ILLEGAL_ADDRESS
    elif address == BROKEN:
        return ExcCodes.DEVICE_FAILURE
    elif address == SILENT:
        await asyncio.Event().wait()
    elif address == FATAL:
        os._exit(0)
    return None


def connected(is_new):
    if is_new:
        say("connected")


async def main():
    tables = (
        [SimData(0, values=[False] * 8, datatype=DataType.BITS)],
        [SimData(0, values=[n == 3 for n in range(8)], datatype=DataType.BITS)],
        [SimData(0, values=[215] + [0] * 19, datatype=DataType.REGISTERS)],
        [SimData(0, values=[65533], datatype=DataType.REGISTERS)],
    )
    device = SimDevice(7, simdata=tables, action=act)
    server = ModbusTcpServer(device, address=("127.0.0.1", 0), trace_connect=connected)
    await server.serve_forever(background=True)
    say(f"127.0.0.1:{server.transport.sockets[0].getsockname()[1]} ready")
    await server.serving


asyncio.run(main())
