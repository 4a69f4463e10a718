"""Reads our objects with the x402 package, and asks a hub with its facilitator client.

Usage: x402_client.py HUB_URL OBJECTS.json. It prints what the package made of each.
"""

import json
import sys
from pathlib import Path

from x402.http import FacilitatorConfig, HTTPFacilitatorClientSync
from x402.schemas import SettleResponse, parse_payment_payload, parse_payment_required


def written(model):
    return model.model_dump(by_alias=True, exclude_none=True)


def main(url, path):
    ours = json.loads(Path(path).read_text())
    required = parse_payment_required(ours["required"])
    payloads = [parse_payment_payload(payload) for payload in ours["payloads"]]
    (way,) = required.accepts
    with HTTPFacilitatorClientSync(FacilitatorConfig(url=url)) as hub:
        found = {
            "supported": written(hub.get_supported()),
            "negative": written(
                hub.verify(payloads[0], way.model_copy(update={"amount": "-1"}))
            ),
            "verified": [written(hub.verify(payload, way)) for payload in payloads],
        }
    found["required"] = written(required)
    found["payloads"] = [written(payload) for payload in payloads]
    found["settled"] = [
        written(SettleResponse.model_validate(answer)) for answer in ours["settled"]
    ]
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
