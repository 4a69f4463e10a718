#!/bin/sh
# Makes a sparse Cargo registry for http://crates.test here, with the one crate `greeter`.
set -eu
mkdir -p greeter-1.0.0/src gr/ee
printf '[package]\nname = "greeter"\nversion = "1.0.0"\nedition = "2021"\n' >greeter-1.0.0/Cargo.toml
echo 'pub const TEXT: &str = "hello from the crate";' >greeter-1.0.0/src/lib.rs
tar czf greeter.crate greeter-1.0.0
sum=$(sha256sum greeter.crate | cut -d ' ' -f 1)
echo '{"dl": "http://crates.test/{crate}.crate"}' >config.json
printf '{"name":"greeter","vers":"1.0.0","deps":[],"features":{},"cksum":"%s"}\n' "$sum" >gr/ee/greeter
