//! Tests on small, made-up kernels and modules, and what makes those.

mod machine;
mod prepare;

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use proxenos_proto::{Reason, Result};
use tempfile::TempDir;

use crate::{Host, Prepared};

const VERSION: &str = "6.99.0-test";

/// An unpacked kernel package, with a home and a directory of programs in it.
struct Package {
    root: PathBuf,
    _directory: TempDir,
}

impl Package {
    fn new() -> Package {
        let directory = TempDir::new().unwrap();
        let package = Package { root: directory.path().canonicalize().unwrap(), _directory: directory };
        package.write("boot/vmlinuz", bzimage(&packed("gzip", &vmlinux(true)).unwrap()));
        for (name, depends) in [
            ("virtio", "virtio_ring"),
            ("virtio_ring", ""),
            ("virtio_mmio", "virtio,virtio_ring"),
            ("virtio-console", "virtio,virtio-ring"),
            ("fuse", ""),
            ("vsock", ""),
            ("vmw_vsock_virtio_transport", "virtio,vsock"),
        ] {
            package.write(module_path(&format!("{name}.ko")), module(VERSION, depends));
        }
        package
    }

    fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn remove(&self, path: impl AsRef<Path>) {
        fs::remove_file(self.root.join(path)).unwrap();
    }

    fn install(&self, program: &str) -> PathBuf {
        let path = self.write(format!("bin/{program}"), "");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    fn prepare(&self) -> Result<Prepared> {
        crate::prepare(&self.root.join("home"), Some(&self.root.join("boot/vmlinuz")), None)
    }

    /// As if KVM were usable.
    fn host(&self, is_emulated: bool) -> Result<Host> {
        Host::choose(&self.root.join("home"), [self.root.join("bin")].into_iter(), is_emulated)
    }

    /// How many entries of `vm/` have names that start so.
    fn cached(&self, prefix: &str) -> usize {
        let names = fs::read_dir(self.root.join("home/vm")).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_str().unwrap().starts_with(prefix)).count()
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str, fix: &str) {
    let error = result.err().expect("a refusal");
    assert_eq!(error.reason, Reason::SandboxUnavailable, "{error:?}");
    assert!(error.message.contains(cause) && error.hint.contains(fix), "{error:?}");
}

fn module_path(file: &str) -> String {
    format!("lib/modules/{VERSION}/kernel/drivers/{file}")
}

/// `length` bytes with these contents, by offset.
fn laid_out(length: usize, parts: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; length];
    parts.iter().for_each(|(offset, part)| bytes[*offset..][..part.len()].copy_from_slice(part));
    bytes
}

/// An ELF file with one segment, which holds `content` from offset 0x100.
fn executable(kind: u8, content: &[u8]) -> Vec<u8> {
    let header: &[(usize, &[u8])] = &[(0, b"\x7fELF"), (0x12, &[62]), (0x20, &[0x40]), (0x36, &[56, 0, 1])];
    let segment: &[(usize, &[u8])] =
        &[(0x40, &[kind]), (0x48, &[0, 1]), (0x60, &content.len().to_le_bytes())];
    [&laid_out(0x100, &[header, segment].concat()), content].concat()
}

fn vmlinux(has_pvh_entry: bool) -> Vec<u8> {
    let note = |kind| laid_out(20, &[(0, &[4]), (4, &[3]), (8, &[kind]), (12, b"Xen")]);
    let notes = [note(6), note(if has_pvh_entry { 18 } else { 7 })].concat();
    [executable(4, &notes), format!("Linux version %s\0Linux version {VERSION} (a@b) #1").into()].concat()
}

fn bzimage(payload: &[u8]) -> Vec<u8> {
    let header: &[(usize, &[u8])] = &[
        (0x1f1, &[1]),
        (0x202, b"HdrS"),
        (0x20e, &[0, 1]),
        (0x236, &[1]),
        (0x248, &[0x10]),
        (0x24c, &(payload.len() as u32).to_le_bytes()),
        (0x300, VERSION.as_bytes()),
    ];
    [&laid_out(0x410, header), payload].concat()
}

fn module(version: &str, depends: &str) -> Vec<u8> {
    let info = format!("license=GPL\0depends={depends}\0vermagic={version} SMP \0");
    let header: &[(usize, &[u8])] = &[(0, b"\x7fELF"), (0x12, &[62]), (0x28, &[0x40]), (0x3a, &[64, 0, 2])];
    let names: &[(usize, &[u8])] = &[(0x58, &[0xc0]), (0x60, &[10]), (0xc1, b".modinfo")];
    let section: &[(usize, &[u8])] = &[(0x80, &[1]), (0x98, &[0, 1]), (0xa0, &info.len().to_le_bytes())];
    [laid_out(0x100, &[header, names, section].concat()), info.into()].concat()
}

/// What `command` makes of `bytes`. Without that program, the case is skipped.
fn packed(command: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(bytes).unwrap();
    let words: Vec<_> = command.split(' ').collect();
    let output = Command::new(words[0]).args(&words[1..]).arg("-c").stdin(input.reopen().unwrap()).output();
    if output.is_err() {
        assert!(std::env::var_os("CI").is_none(), "CI must provide {}", words[0]);
        // Unlike `eprintln!`, this is not captured.
        writeln!(std::io::stderr(), "skipped a case: it needs {}", words[0]).unwrap();
    }
    Some(output.ok()?.stdout)
}
