"""Writes an OCI layout: make_image.py OUT CONFIG LAYER...

CONFIG is the JSON of the image's settings. A LAYER is a directory, or a tar file that is taken as it is.
"""

import gzip
import hashlib
import io
import json
import platform
import sys
import tarfile
from pathlib import Path

OCI = "application/vnd.oci.image"
out, settings, *sources = sys.argv[1:]
blobs = Path(out, "blobs/sha256")
blobs.mkdir(parents=True, exist_ok=True)


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def store(kind, content):
    (blobs / digest(content).removeprefix("sha256:")).write_bytes(content)
    return {
        "mediaType": f"{OCI}.{kind}",
        "digest": digest(content),
        "size": len(content),
    }


def as_root(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def layer(source):
    if source.is_file():
        return source.read_bytes()
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for child in sorted(source.iterdir()):
            archive.add(child, child.name, filter=as_root)
    return buffer.getvalue()


layers = [layer(Path(source)) for source in sources]
config = {
    "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
    "os": "linux",
    "config": json.loads(settings),
    "rootfs": {"type": "layers", "diff_ids": [digest(content) for content in layers]},
}
manifest = {
    "schemaVersion": 2,
    "mediaType": f"{OCI}.manifest.v1+json",
    "config": store("config.v1+json", json.dumps(config).encode()),
    "layers": [
        store("layer.v1.tar+gzip", gzip.compress(content, 1, mtime=0))
        for content in layers
    ],
}
listed = store("manifest.v1+json", json.dumps(manifest).encode())
Path(out, "index.json").write_text(
    json.dumps({"schemaVersion": 2, "manifests": [listed]})
)
Path(out, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
print(listed["digest"])
