//! Unpacking kernels and modules with the host's own programs, which it has if it has such files.

use std::io::Write;
use std::process::{Command, Stdio};

use proxenos_proto::Result;

use crate::unavailable;

/// A format in which Linux's build may leave a kernel or a module.
pub struct Compression {
    magic: &'static [u8],
    program: &'static str,
}

const ALL: &[Compression] = &[
    Compression { magic: b"\x1f\x8b", program: "gzip" },
    Compression { magic: b"\xfd7zXZ\0", program: "xz" },
    Compression { magic: b"\x28\xb5\x2f\xfd", program: "zstd" },
    Compression { magic: b"\x02\x21\x4c\x18", program: "lz4" },
];

impl Compression {
    pub fn of(bytes: &[u8]) -> Option<&'static Compression> {
        ALL.iter().find(|compression| bytes.starts_with(compression.magic))
    }

    /// Whether the format itself ends in the unpacked size.
    pub fn ends_in_size(&self) -> bool {
        self.program == "gzip"
    }

    /// `what` names the bytes in an error.
    pub fn unpack(&self, bytes: &[u8], what: &str) -> Result<Vec<u8>> {
        let program = self.program;
        let run = || {
            let mut command = Command::new(program);
            command.arg("-dc").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.spawn()?;
            let input = child.stdin.take();
            std::thread::scope(|scope| {
                // If it stops reading, its status tells why.
                scope.spawn(|| input.map(|mut input| input.write_all(bytes)));
                child.wait_with_output()
            })
        };
        let output = run().map_err(|cause| {
            let message = format!("cannot run `{program}` to unpack {what}: {cause}");
            unavailable(message, format!("Install `{program}`, and run `proxenos vm prepare` again."))
        })?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let message = format!("`{program}` cannot unpack {what}: {}", said.trim());
            return Err(unavailable(message, "The file is damaged. Install the kernel's package again."));
        }
        Ok(output.stdout)
    }
}
