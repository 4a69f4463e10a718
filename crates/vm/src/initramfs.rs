//! The guest's first files, as a "newc" cpio archive. It is not compressed: an emulator would take seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use proxenos_proto::merkle::Hash;
use proxenos_proto::{Because, Reason, Result};

use crate::Guest;
use crate::elf::Elf;

/// Where the guest has its program, which is PID 1.
pub const GUEST_PROGRAM: &str = "/proxenos-guest";
/// Where it has the kernel modules that it must load, in the order of their names.
pub const GUEST_MODULES: &str = "/modules";
const LOADER_CACHE: &str = "/etc/ld.so.cache";

const DIRECTORY: u64 = 0o040_755;
const FILE: u64 = 0o100_755;
const CHARACTER_DEVICE: u64 = 0o020_600;
const CONSOLE: [u64; 2] = [5, 1];

/// What goes in. The files are open, so that the stamp is that of what is written.
#[derive(Default)]
pub struct Initramfs {
    directories: BTreeSet<PathBuf>,
    files: BTreeMap<PathBuf, Source>,
}

struct Source {
    file: File,
    length: u64,
    stamp: String,
}

impl Initramfs {
    /// `modules` are files in `directory`, in load order.
    pub fn new(guest: &Guest, directory: &Path, modules: &[String]) -> Result<Initramfs> {
        let directories = ["/dev", "/proc", "/sys", GUEST_MODULES].map(PathBuf::from).into();
        let mut initramfs = Initramfs { directories, ..Default::default() };
        initramfs.add(Path::new(GUEST_PROGRAM), guest.program)?.leave_out_symbols();
        let loader_cache = Some(Path::new(LOADER_CACHE)).filter(|path| path.exists());
        for path in guest.libraries.iter().map(PathBuf::as_path).chain(loader_cache) {
            initramfs.add(path, path)?;
        }
        for (index, name) in modules.iter().enumerate() {
            let inside = Path::new(GUEST_MODULES).join(format!("{index:02}-{name}"));
            let added = initramfs.add(&inside, &directory.join(name));
            added.map_err(|error| error.hint("Run `proxenos vm prepare` again."))?;
        }
        Ok(initramfs)
    }

    /// Changes whenever the archive would.
    pub fn stamp(&self) -> Hash {
        let files: Vec<_> = self.files.iter().map(|(path, source)| (path, &source.stamp)).collect();
        Hash::of(&[format!("{:?} {files:?}", self.directories).as_bytes()])
    }

    pub fn write(self, output: &mut impl Write) -> io::Result<()> {
        // In their order, each directory comes after its parent.
        for directory in &self.directories {
            write_header(output, directory, DIRECTORY, 0, [0, 0])?;
        }
        write_header(output, Path::new("/dev/console"), CHARACTER_DEVICE, 0, CONSOLE)?;
        for (path, Source { file, length, .. }) in self.files {
            write_header(output, &path, FILE, length, [0, 0])?;
            if io::copy(&mut file.take(length), output)? != length {
                return Err(io::Error::other(format!("{} ends early", path.display())));
            }
            pad(output, length)?;
        }
        write_header(output, Path::new("TRAILER!!!"), 0, 0, [0, 0])
    }

    fn add(&mut self, inside: &Path, host: &Path) -> Result<&mut Source> {
        let source = Source::open(host)
            .because(Reason::FileUnreadable, format_args!("cannot read {} for the guest", host.display()))?;
        // A loader's names can have `..`, and then every directory on the way must be there.
        let mut path = PathBuf::from("/");
        for component in inside.components() {
            if path.parent().is_some() {
                self.directories.insert(path.clone());
            }
            match component {
                Component::ParentDir => _ = path.pop(),
                _ => path.push(component),
            }
        }
        Ok(self.files.entry(path).or_insert(source))
    }
}

impl Source {
    fn open(path: &Path) -> io::Result<Source> {
        let file = File::open(path)?;
        let about = file.metadata()?;
        // Not the time of the last change of status, which each new hard link moves.
        let stamp = format!("{:?}", (about.dev(), about.ino(), about.len(), about.modified()?));
        Ok(Source { file, length: about.len(), stamp })
    }

    /// They can be a third of a program, and the guest would pay for them in time and memory.
    fn leave_out_symbols(&mut self) {
        let mut headers = [0; 4096];
        let loaded =
            self.file.read_exact_at(&mut headers, 0).ok().and_then(|()| Elf::new(&headers)?.loaded_length());
        self.length = loaded.map_or(self.length, |length| length as u64);
    }
}

/// See Linux's Documentation/driver-api/early-userspace/buffer-format.rst. Everything belongs to root.
fn write_header(
    output: &mut impl Write,
    path: &Path,
    mode: u64,
    length: u64,
    device: [u64; 2],
) -> io::Result<()> {
    u32::try_from(length).map_err(|_| ErrorKind::FileTooLarge)?;
    let name = path.strip_prefix("/").unwrap_or(path).as_os_str().as_bytes();
    let fields = [0, mode, 0, 0, 1, 0, length, 0, 0, device[0], device[1], name.len() as u64 + 1, 0];
    let fields = fields.map(|field| format!("{field:08x}")).concat();
    let header = [b"070701", fields.as_bytes(), name, b"\0"].concat();
    output.write_all(&header)?;
    pad(output, header.len() as u64)
}

fn pad(output: &mut impl Write, written: u64) -> io::Result<()> {
    output.write_all(&[0; 3][..(written.next_multiple_of(4) - written) as usize])
}
