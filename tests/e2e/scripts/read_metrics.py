"""Reads the metrics in a file with Prometheus's own parser, and prints each sample's value by its name and labels."""

import json
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

samples = {}
for family in text_string_to_metric_families(Path(sys.argv[1]).read_text()):
    assert family.type != "unknown" and family.documentation, family
    for sample in family.samples:
        name = sample.name.removeprefix("proxenos_hub_")
        samples[" ".join([name, *sample.labels.values()])] = sample.value
print(json.dumps(samples))
