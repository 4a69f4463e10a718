//! A kernel's file: a bzImage, or the ELF vmlinux that one holds.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use proxenos_proto::{Error, Reason, Result};

use crate::compression::Compression;
use crate::elf::{Elf, number, part};
use crate::unavailable;

// A bzImage's header, from Linux's Documentation/arch/x86/boot.rst.
const SETUP_SECTS: usize = 0x1f1;
const HEADER: usize = 0x202;
const KERNEL_VERSION: usize = 0x20e;
const XLOADFLAGS: usize = 0x236;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const XLF_KERNEL_64: usize = 1;
const SECTOR: usize = 512;

pub struct Kernel {
    /// As `uname -r` gives it.
    pub version: String,
    pub bzimage: Option<Vec<u8>>,
    /// Or why it could not be taken out of the bzImage.
    pub vmlinux: Result<Vec<u8>>,
}

impl Kernel {
    pub fn read(path: &Path) -> Result<Kernel> {
        let bytes = fs::read(path).map_err(|cause| unreadable(path, &cause))?;
        Kernel::parse(bytes).ok_or_else(|| {
            let message = format!("{} is not a Linux kernel for x86-64", path.display());
            unavailable(message, "Give `--kernel` a bzImage, such as /boot/vmlinuz-*, or an ELF vmlinux.")
        })
    }

    fn parse(bytes: Vec<u8>) -> Option<Kernel> {
        if Elf::new(&bytes).is_some() {
            return Some(Kernel { version: banner_version(&bytes)?, bzimage: None, vmlinux: Ok(bytes) });
        }
        if part(&bytes, HEADER, 4)? != b"HdrS" || number::<2>(&bytes, XLOADFLAGS)? & XLF_KERNEL_64 == 0 {
            return None;
        }
        let version = version_at(bytes.get(SECTOR + number::<2>(&bytes, KERNEL_VERSION)?..)?)?;
        // One that is cut short would boot under neither monitor.
        let vmlinux = extract(payload(&bytes)?);
        Some(Kernel { version, bzimage: Some(bytes), vmlinux })
    }
}

fn unreadable(path: &Path, cause: &std::io::Error) -> Error {
    let hint = match cause.kind() {
        ErrorKind::PermissionDenied => format!(
            "Some systems, such as Ubuntu, let only root read kernels. Make a copy with \
             `sudo cat {} > vmlinuz`, and give `--kernel vmlinuz`.",
            path.display()
        ),
        _ => "Give `--kernel` a kernel's file.".into(),
    };
    Reason::FileUnreadable.error(format!("cannot read {}: {cause}", path.display())).hint(hint)
}

fn payload(bzimage: &[u8]) -> Option<&[u8]> {
    let start = (number::<1>(bzimage, SETUP_SECTS)? + 1) * SECTOR + number::<4>(bzimage, PAYLOAD_OFFSET)?;
    part(bzimage, start, number::<4>(bzimage, PAYLOAD_LENGTH)?)
}

fn extract(payload: &[u8]) -> Result<Vec<u8>> {
    let refuse = |message| unavailable(message, "Give `--kernel` an ELF vmlinux.");
    let compression = Compression::of(payload)
        .ok_or_else(|| refuse("the kernel is packed with none of gzip, xz, zstd and lz4"))?;
    // The build appends the unpacked size, which the programs would take for damage.
    let appended = if compression.ends_in_size() { 0 } else { 4 };
    let vmlinux = compression.unpack(&payload[..payload.len().saturating_sub(appended)], "the kernel")?;
    Elf::new(&vmlinux).ok_or_else(|| refuse("the bzImage holds no ELF file"))?;
    Ok(vmlinux)
}

fn banner_version(vmlinux: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    (0..vmlinux.len()).find_map(|start| version_at(vmlinux[start..].strip_prefix(BANNER)?))
}

/// The word that `text` starts with, if it can be a version, and so a directory's name.
fn version_at(text: &[u8]) -> Option<String> {
    let word = text.split(|byte| !byte.is_ascii_graphic()).next()?;
    let is_version = word.first()?.is_ascii_digit() && word.len() <= 64 && !word.contains(&b'/');
    is_version.then(|| String::from_utf8_lossy(word).into())
}
