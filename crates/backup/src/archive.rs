//! The files of a home, one after another under a passphrase. `docs/backup.md` has the format.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use proxenos_passphrase::{Kind, Passphrase, Reader, Writer, damaged, explain};
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::{NewFile, make_private, sync_directory};

pub const DATABASE: &str = "store.db";
pub const KEYS: &str = "keys";
pub const APPROVERS: &str = "approvers";
pub const FILES: &str = "files";
/// Where a command keeps a file until a task names it.
const UNSENT: &str = "new";
const WRITING: &str = "cannot write the archive";

/// The place in a home of a file that an archive may hold. Nothing else is ever read or written.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member(String);

/// An archive that is being written.
pub struct Packer(Writer<NewFile>);

impl Member {
    pub fn parse(path: &str) -> Option<Member> {
        let is_plain = |part: &&str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
            !part.is_empty() && !part.starts_with('.') && part.bytes().all(is_allowed)
        };
        let parts: Vec<_> = path.split('/').collect();
        let has_a_place = match parts[..] {
            [DATABASE] | [KEYS, _] | [APPROVERS, _, _] => true,
            [FILES, _, task, _] => task != UNSENT,
            _ => false,
        };
        (has_a_place && parts.iter().all(is_plain) && path.len() <= u8::MAX.into())
            .then(|| Member(path.into()))
    }

    /// Gives `each` the members at or below `path`. Any that vanish meanwhile are left out.
    pub fn walk(home: &Path, path: &str, each: &mut impl FnMut(Member) -> Result<()>) -> Result<()> {
        if let Some(member) = Member::parse(path) {
            return if member.at(home).is_file() { each(member) } else { Ok(()) };
        }
        let unreadable = format!("cannot read {}", home.join(path).display());
        let entries = match fs::read_dir(home.join(path)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(());
            }
            entries => entries.because(Reason::FileUnreadable, &unreadable)?,
        };
        for entry in entries {
            let name = entry.because(Reason::FileUnreadable, &unreadable)?.file_name();
            Member::walk(home, &format!("{path}/{}", name.to_string_lossy()), each)?;
        }
        Ok(())
    }

    pub fn at(&self, home: &Path) -> PathBuf {
        home.join(&self.0)
    }

    /// `None` if it is gone.
    pub fn open(&self, home: &Path) -> Result<Option<(File, u64)>> {
        match File::open(self.at(home)).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((size, file)) => Ok(Some((file, size))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Reason::FileUnreadable.error(format!("cannot read {}: {error}", self.0))),
        }
    }

    /// Whether it is a key of the identity whose files are named after `stem`.
    pub fn is_key_of(&self, stem: &str) -> bool {
        self.0.starts_with(&format!("{KEYS}/{stem}."))
    }
}

impl Packer {
    pub fn new(file: NewFile, kind: Kind, passphrase: &Passphrase, made: Timestamp) -> Result<Packer> {
        let mut writer = Writer::new(file, kind, passphrase)?;
        writer.write_all(&made.as_second().to_be_bytes()).because(Reason::FileUnwritable, WRITING)?;
        Ok(Packer(writer))
    }

    /// Adds the first `size` bytes of `content`, which may be growing.
    pub fn add(&mut self, Member(path): &Member, size: u64, content: impl Read) -> Result<()> {
        let head = [&[path.len() as u8], path.as_bytes(), &size.to_be_bytes()].concat();
        (self.0.write_all(&head))
            .and_then(|()| copy_exactly(content, size, &mut self.0))
            .because(Reason::FileUnwritable, format_args!("cannot add {path} to the archive"))
    }

    /// Adds the members at or below `path`.
    pub fn add_all(&mut self, home: &Path, path: &str) -> Result<()> {
        Member::walk(home, path, &mut |member| {
            member.open(home)?.map_or(Ok(()), |(file, size)| self.add(&member, size, file))
        })
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish().because(Reason::FileUnwritable, WRITING)?.keep()
    }
}

/// Writes all of an archive into the empty `home`, durably, and returns when it was made.
pub fn unpack(input: impl Read, kind: Kind, passphrase: &Passphrase, home: &Path) -> Result<Timestamp> {
    let mut reader = Reader::new(input, kind, passphrase)?;
    let made = Timestamp::from_second(i64::from_be_bytes(field(&mut reader)?));
    let made = made.map_err(|_| damaged("its date is out of range"))?;
    while !reader.fill_buf().map_err(failed)?.is_empty() {
        let [length] = field(&mut reader)?;
        let mut path = vec![0; length.into()];
        reader.read_exact(&mut path).map_err(failed)?;
        let path = String::from_utf8_lossy(&path);
        let member = Member::parse(&path).ok_or_else(|| damaged(format!("{path:?} is no part of a home")))?;
        let size = u64::from_be_bytes(field(&mut reader)?);
        write(&member.at(home), size, &mut reader).map_err(failed)?;
    }
    if !home.join(DATABASE).exists() {
        return Err(damaged("it holds no database"));
    }
    sync_tree(home).map_err(failed)?;
    Ok(made)
}

/// The members at or below `path`.
pub fn list(home: &Path, path: &str) -> Result<BTreeSet<Member>> {
    let mut members = BTreeSet::new();
    Member::walk(home, path, &mut |member| {
        members.insert(member);
        Ok(())
    })?;
    Ok(members)
}

fn field<const N: usize>(reader: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes).map_err(failed)
}

fn write(path: &Path, size: u64, content: impl Read) -> io::Result<()> {
    make_private(path.parent().unwrap_or(path))?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    copy_exactly(content, size, &mut file)?;
    file.sync_all()
}

fn copy_exactly(content: impl Read, size: u64, out: &mut impl Write) -> io::Result<()> {
    if io::copy(&mut content.take(size), out)? == size {
        Ok(())
    } else {
        Err(ErrorKind::UnexpectedEof.into())
    }
}

fn sync_tree(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_tree(&entry.path())?;
        }
    }
    sync_directory(directory)
}

fn failed(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => damaged("it holds only part of a file"),
        ErrorKind::AlreadyExists => damaged("it holds a file twice"),
        _ => explain(error, Reason::FileUnwritable, "cannot unpack the file"),
    }
}
