#!/bin/sh
# Makes a Python package index in ./simple, with the one package `greeter`.
set -eu
info=greeter-1.0.dist-info
wheel=greeter-1.0-py3-none-any.whl
mkdir -p simple/greeter "$info"
echo 'print("hello from the wheel")' >greeter.py
printf 'Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n' >"$info/METADATA"
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"$info/WHEEL"
: >"$info/RECORD"
python3 -m zipfile -c "simple/greeter/$wheel" greeter.py "$info"
echo "<!DOCTYPE html><a href=\"$wheel\">$wheel</a>" >simple/greeter/index.html
