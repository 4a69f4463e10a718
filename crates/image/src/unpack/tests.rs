use std::io::Write;
use std::os::unix::fs::MetadataExt;

use flate2::Compression;
use flate2::write::GzEncoder;
use proxenos_proto::Reason;
use proxenos_proto::merkle::Hash;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use tar::{Builder, Header};
use tempfile::TempDir;

use super::*;

/// Each word is `DIRECTORY/`, `FILE`, `LINK->TARGET` or `HARD=TARGET`. A file holds its own name.
fn layer(words: &str) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for word in words.split_whitespace() {
        let (kind, name, target) = match (word.split_once("->"), word.split_once('=')) {
            (Some((name, target)), _) => (EntryType::Symlink, name, target),
            (_, Some((name, target))) => (EntryType::Link, name, target),
            _ => (if word.ends_with('/') { EntryType::Directory } else { EntryType::Regular }, word, ""),
        };
        let content = if kind == EntryType::Regular { name } else { "" };
        builder.append(&header(kind, name, target, content.len() as u64), content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Written raw, since the library refuses to make what these tests need.
fn header(kind: EntryType, name: &str, target: &str, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o4111);
    header.set_mtime(1234);
    header.set_size(size);
    header.set_cksum();
    header
}

struct Site {
    tree: Tree,
    outside: TempDir,
}

impl Site {
    fn new() -> Site {
        let outside = tempfile::tempdir().unwrap();
        fs::write(outside.path().join("victim"), "intact").unwrap();
        Site { tree: Tree::create(&outside.path().join("root")).unwrap(), outside }
    }

    fn apply(&mut self, words: &str) -> Result<(), Reason> {
        let layer = layer(&words.replace("OUT", self.outside.path().to_str().unwrap()));
        self.apply_as(&layer, &layer)
    }

    fn apply_as(&mut self, stored: &[u8], content: &[u8]) -> Result<(), Reason> {
        self.tree
            .apply(stored, stored.len() as u64, Digest(Hash::of(&[content])))
            .map_err(|error| error.reason)
    }

    fn files(&self) -> String {
        let mut names = below(&self.tree.path, "");
        names.sort();
        names.join(" ")
    }
}

fn below(directory: &Path, prefix: &str) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let names = entries.flat_map(|entry| {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.file_type().unwrap().is_dir() { below(&entry.path(), &(name + "/")) } else { vec![name] }
    });
    names.collect()
}

#[test]
fn whiteouts_hide_earlier_layers_and_spare_their_own_in_any_order() {
    let mut site = Site::new();
    site.apply("a/old a/deep/old b/old b/kept c/old d e/old").unwrap();
    site.apply("a/deep/new a/.wh..wh..opq a/later b/.wh.old .wh.c d/ d/new e .wh.e .wh.absent").unwrap();
    assert_eq!(site.files(), "a/deep/new a/later b/kept d/new e");
}

#[test]
fn links_resolve_inside_and_a_file_replaces_the_link_and_not_its_target() {
    let mut site = Site::new();
    site.apply("usr/lib/ lib->/usr/lib usr/lib64->../lib one two=one three->one").unwrap();
    site.apply("lib/a usr/lib64/b three /two").unwrap();
    assert_eq!(site.files(), "lib one three two usr/lib/a usr/lib/b usr/lib64");
    let one = site.tree.path.join("one");
    let found = one.metadata().unwrap();
    assert_eq!((fs::read(&one).unwrap(), found.mode() & 0o7777, found.mtime()), (b"one".into(), 0o511, 1234));
}

#[test]
fn nothing_leads_out_of_the_tree() {
    for words in [
        "../victim",
        "a/../../victim",
        "up->.. up/victim",
        "a/up->../../victim",
        "out->OUT out/victim",
        "out->OUT out/.wh.victim",
        "out->OUT out/.wh..wh..opq",
        "hard=../victim",
        "hard=OUT/victim",
        "out->OUT hard=out/victim",
        ".wh...",
    ] {
        let mut site = Site::new();
        assert_eq!(site.apply(words), Err(Reason::ImageInvalid), "{words}");
        let victim = site.outside.path().join("victim");
        assert_eq!(
            (fs::read(&victim).unwrap(), victim.metadata().unwrap().nlink()),
            (b"intact".into(), 1),
            "{words}"
        );
        assert_eq!(fs::read_dir(site.outside.path()).unwrap().count(), 2, "{words}");
    }
    let mut site = Site::new();
    site.apply("out->OUT/victim out").unwrap();
    assert_eq!(fs::read(site.outside.path().join("victim")).unwrap(), b"intact");
}

#[test]
fn gzip_and_zstd_are_read_to_their_last_frame_and_the_digest_covers_all() {
    let whole = layer("a b");
    let (first, second) = whole.split_at(700);
    let gzip = |part: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(part).and_then(|()| encoder.finish()).unwrap()
    };
    let zstd = |part: &[u8]| compress_to_vec(part, CompressionLevel::Fastest);
    let skipped = vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
    for stored in
        [[gzip(first), gzip(second)].concat(), [skipped.clone(), zstd(first), skipped, zstd(second)].concat()]
    {
        let mut site = Site::new();
        assert_eq!((site.apply_as(&stored, &whole), site.files().as_str()), (Ok(()), "a b"));
        assert_eq!(site.apply_as(&stored, &whole[..whole.len() - 1]), Err(Reason::DigestMismatch));
        assert_eq!(site.apply_as(&stored[..stored.len() - 9], &whole), Err(Reason::ImageInvalid));
    }
}

#[test]
fn a_bomb_is_refused_before_it_is_written() {
    let mut site = Site::new();
    let declared = header(EntryType::Regular, "bomb", "", 1 << 30);
    assert_eq!(site.apply_as(declared.as_bytes(), &[]), Err(Reason::ImageTooLarge));
    assert_eq!(site.files(), "");
    // The zeros after a tar file's end are in no entry.
    let endless = site.tree.apply(io::repeat(0), 1, Digest(Hash::ZERO));
    assert_eq!(endless.unwrap_err().reason, Reason::ImageTooLarge);
}

#[test]
fn long_names_and_directories_without_entries_count_too() {
    let name = header(EntryType::GNULongName, "name", "", 2 << 20);
    let long = [name.as_bytes(), &vec![b'a'; 2 << 20][..], &layer("a")].concat();
    assert_eq!(Site::new().apply_as(&long, &long), Err(Reason::ImageTooLarge));

    let words: String = (0..3000).map(|index| format!("{index}{} ", "/a".repeat(47))).collect();
    let deep = layer(&words);
    let walked = Tally::default().walk(&deep[..], 0, Digest(Hash::of(&[&deep])), |_, _| Ok(()));
    assert_eq!(walked.unwrap_err().reason, Reason::ImageTooLarge);
}

#[test]
fn the_layers_of_an_image_share_one_allowance() {
    let (mut tally, words) =
        (Tally::default(), (0..1400).map(|index| format!("{index}{} ", "/a".repeat(47))));
    let half = layer(&words.collect::<String>());
    let mut walk =
        || tally.walk(&half[..], 0, Digest(Hash::of(&[&half])), |_, _| Ok(())).map_err(|it| it.reason);
    assert_eq!((walk().is_ok(), walk()), (true, Err(Reason::ImageTooLarge)));
}

#[test]
fn a_layer_may_lack_its_padding_and_mark_a_directory_by_a_slash() {
    let directory = header(EntryType::Regular, "a/", "", 0);
    let odd = [directory.as_bytes(), &layer("a/b")[..512 + 3]].concat();
    let mut site = Site::new();
    assert_eq!((site.apply_as(&odd, &odd), site.files().as_str()), (Ok(()), "a/b"));
}
