//! Files whose names a stranger chose.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use proxenos_proto::text::Escaped;
use proxenos_proto::{Because, Reason, Result};

/// With a number between them, the two fit the 255 bytes that file systems allow.
const MAX_STEM_BYTES: usize = 200;
const MAX_EXTENSION_BYTES: usize = 32;

/// Creates a file directly in `directory`, under a harmless form of `name`.
///
/// It never overwrites, and follows no link: a second `a.txt` becomes `a-2.txt`.
pub fn create_unique(directory: &Path, name: &str) -> Result<(PathBuf, File)> {
    let name = harmless(name);
    let dot = name.rfind('.').filter(|dot| name.len() - dot <= MAX_EXTENSION_BYTES);
    let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
    let stem = &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)];
    let (mut path, mut copies) = (directory.join(format!("{stem}{extension}")), 1_u64);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => copies += 1,
            created => {
                let file = created
                    .because(Reason::FileUnwritable, format_args!("cannot create {}", path.display()))?;
                return Ok((path, file));
            }
        }
        path.set_file_name(format!("{stem}-{copies}{extension}"));
    }
}

/// The last part of `name`, which neither hides, passes for an option, nor acts on a terminal.
fn harmless(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).map(str::trim).find(|part| !part.trim_matches('.').is_empty());
    let is_plain = |c: char| Escaped(&c.to_string()).to_string().chars().eq([c]);
    let plain: String = last.unwrap_or("file").chars().map(|c| if is_plain(c) { c } else { '_' }).collect();
    if plain.starts_with(['.', '-']) { format!("_{plain}") } else { plain }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_one_new_entry_of_the_directory() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("absent", directory.path().join("link")).unwrap();
        let (long, cut) = (format!("{}.txt", "é".repeat(300)), format!("{}.txt", "é".repeat(100)));
        for (given, made) in [
            ("a.txt", "a.txt"),
            ("../../a.txt", "a-2.txt"),
            (r"C:\dir\a.txt", "a-3.txt"),
            ("/etc/passwd/", "passwd"),
            ("", "file"),
            ("..", "file-2"),
            (".bashrc", "_.bashrc"),
            ("-rf", "_-rf"),
            ("a\0\n\x1b\u{202e}b", "a____b"),
            ("résumé 1.pdf", "résumé 1.pdf"),
            ("link", "link-2"),
            (&long, &cut),
        ] {
            assert_eq!(create_unique(directory.path(), given).unwrap().0, directory.path().join(made));
        }
    }
}
