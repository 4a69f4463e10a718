//! The little of ELF that kernels, modules and the guest's program call for. x86-64 only.

use std::ffi::CStr;

const MAGIC: &[u8] = b"\x7fELF";
const X86_64: usize = 62;
const PT_NOTE: usize = 4;
/// `XEN_ELFNOTE_PHYS32_ENTRY`.
const PVH_ENTRY: usize = 18;

/// An ELF file, or its start.
#[derive(Clone, Copy)]
pub struct Elf<'a>(&'a [u8]);

struct Segment {
    kind: usize,
    offset: usize,
    length: usize,
}

impl<'a> Elf<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Elf<'a>> {
        (bytes.starts_with(MAGIC) && number::<2>(bytes, 0x12)? == X86_64).then_some(Elf(bytes))
    }

    pub fn section(self, name: &CStr) -> Option<&'a [u8]> {
        let headers = self.table(0x28, 0x3a)?;
        let content = |header| part(self.0, number::<8>(header, 0x18)?, number::<8>(header, 0x20)?);
        let names = content(headers.get(number::<2>(self.0, 0x3e)?)?)?;
        let name_of = |header| CStr::from_bytes_until_nul(names.get(number::<4>(header, 0)?..)?).ok();
        content(headers.iter().find(|header| name_of(header) == Some(name))?)
    }

    /// Where the last segment ends. What follows, such as symbols, is not needed to run the file.
    pub fn loaded_length(self) -> Option<usize> {
        self.segments()?.iter().map(|segment| segment.offset.checked_add(segment.length)).max()?
    }

    /// Whether it is a kernel with a PVH entry point, without which QEMU boots no ELF file.
    pub fn has_pvh_entry(self) -> bool {
        let has_entry = |segment: &Segment| {
            let mut notes = part(self.0, segment.offset, segment.length)?;
            loop {
                let (name, value) = (number::<4>(notes, 0)?, number::<4>(notes, 4)?);
                if number::<4>(notes, 8)? == PVH_ENTRY && part(notes, 12, name)? == b"Xen\0" {
                    return Some(());
                }
                notes = notes.get(12 + name.next_multiple_of(4) + value.next_multiple_of(4)..)?;
            }
        };
        self.segments().iter().flatten().any(|each| each.kind == PT_NOTE && has_entry(each).is_some())
    }

    fn segments(self) -> Option<Vec<Segment>> {
        let segment = |header| {
            let (offset, length) = (number::<8>(header, 0x08)?, number::<8>(header, 0x20)?);
            Some(Segment { kind: number::<4>(header, 0)?, offset, length })
        };
        self.table(0x20, 0x36)?.into_iter().map(segment).collect()
    }

    /// The file's header has the table's offset at `offset_at`, and its entries' size and count at `size_at`.
    fn table(self, offset_at: usize, size_at: usize) -> Option<Vec<&'a [u8]>> {
        let (size, count) = (number::<2>(self.0, size_at)?, number::<2>(self.0, size_at + 2)?);
        let table = part(self.0, number::<8>(self.0, offset_at)?, size * count)?;
        (size > 0).then(|| table.chunks(size).collect())
    }
}

/// The little-endian number of `N` bytes at `offset`.
pub fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(part(bytes, offset, N)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

pub fn part(bytes: &[u8], offset: usize, length: usize) -> Option<&[u8]> {
    bytes.get(offset..)?.get(..length)
}
