//! An image on disk: an OCI layout or what `docker save` writes, as a directory or a tar file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::path::{Component, Path, PathBuf};

use proxenos_proto::{Because, Reason, Result};
use serde::Deserialize;
use tar::Archive;

use crate::http::read_document;
use crate::manifest::{self, Descriptor, Manifest, checked};
use crate::tally::too_large;
use crate::{Digest, layer};

const MAX_MEMBERS: usize = 100_000;

/// The files of one image.
pub enum Bundle {
    Directory(PathBuf),
    /// The file, and the offset and size of each member.
    Tar(File, HashMap<PathBuf, (u64, u64)>),
}

/// What a bundle has to say before any layer is read.
pub struct Contents {
    /// The manifest's digest, where there is one.
    pub digest: Option<Digest>,
    pub config: Vec<u8>,
    /// Each layer's file, and the digest that it should have as it is stored.
    pub layers: Vec<(PathBuf, Option<Digest>)>,
}

impl Bundle {
    /// Opens a directory or a tar file. One that is compressed is first unpacked into `scratch`.
    pub fn open(path: &Path, scratch: &Path) -> Result<Bundle> {
        let open = || {
            let (found, mut start) = (path.metadata()?, [0; 4]);
            if found.is_dir() {
                return Ok(Bundle::Directory(path.into()));
            }
            let mut file = open_regular(path)?;
            file.read_exact(&mut start).and_then(|()| file.rewind())?;
            if layer::is_compressed(&start) {
                let mut plain = tempfile::tempfile_in(scratch)?;
                let room = layer::allowance(found.len());
                if io::copy(&mut layer::decompressed(file)?.take(room + 1), &mut plain)? > room {
                    return Err(too_large());
                }
                file = plain;
            }
            Bundle::of_tar(file)
        };
        open().map_err(|cause| {
            let is_bomb = cause.kind() == io::ErrorKind::FileTooLarge;
            let reason = if is_bomb { Reason::ImageTooLarge } else { Reason::ImageUnavailable };
            reason.error(format!("cannot read {}: {cause}", path.display()))
        })
    }

    pub fn of_tar(mut file: File) -> io::Result<Bundle> {
        file.rewind()?;
        let (mut members, mut links) = (HashMap::new(), Vec::new());
        for entry in Archive::new(&file).entries_with_seek()?.take(MAX_MEMBERS) {
            let entry = entry?;
            let name = normal(&entry.path()?);
            match entry.link_name()? {
                Some(target) if entry.header().entry_type().is_hard_link() => {
                    links.push((normal(&target), name))
                }
                // Docker stores a layer that is there twice as a link.
                Some(target) => links.push((normal(&name.with_file_name("").join(target)), name)),
                None => drop(members.insert(name, (entry.raw_file_position(), entry.size()))),
            }
        }
        for (target, name) in links {
            members.extend(members.get(&target).copied().map(|place| (name, place)));
        }
        Ok(Bundle::Tar(file, members))
    }

    /// Reads it in Docker's form if it has that, since an OCI index from Docker also lists what it left out.
    pub fn contents(&self) -> Result<Contents> {
        match self.member(Path::new("manifest.json")) {
            Ok(manifest) => self.dockers_contents(&read_document(manifest)?),
            Err(_) => self.oci_contents(),
        }
    }

    /// One of its files. Read it before the next is opened.
    pub fn member(&self, name: &Path) -> Result<Take<File>> {
        let open = || match self {
            Bundle::Directory(directory) => {
                let file = open_regular(&directory.join(normal(name)))?;
                file.metadata().map(|found| file.take(found.len()))
            }
            Bundle::Tar(file, members) => {
                let &(offset, size) = members.get(&normal(name)).ok_or(io::ErrorKind::NotFound)?;
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(offset)).map(|_| file.take(size))
            }
        };
        open().because(Reason::ImageInvalid, format_args!("its file {}", name.display()))
    }

    fn dockers_contents(&self, text: &[u8]) -> Result<Contents> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: PathBuf,
            layers: Option<Vec<PathBuf>>,
        }

        let mut images: Vec<Saved> = manifest::parse(text, "its manifest.json")?;
        let Some(Saved { config, layers }) = images.pop().filter(|_| images.is_empty()) else {
            return Err(Reason::ImageInvalid
                .error("it does not hold exactly one image")
                .hint("Save one by itself."));
        };
        let text = read_document(self.member(&config)?)?;
        // The file is named after its digest.
        let named =
            config.file_stem().and_then(|stem| stem.to_str()?.rsplit(':').next()?.parse().ok()).map(Digest);
        let config = if let Some(digest) = named { checked(text, digest)? } else { text };
        Ok(Contents {
            digest: None,
            config,
            layers: layers.into_iter().flatten().map(|path| (path, None)).collect(),
        })
    }

    fn oci_contents(&self) -> Result<Contents> {
        #[derive(Deserialize)]
        struct Index {
            manifests: Vec<Descriptor>,
        }

        let path = |digest: Digest| PathBuf::from(format!("blobs/sha256/{}", digest.0));
        let read = |digest| checked(read_document(self.member(&path(digest))?)?, digest);
        let Index { manifests } =
            manifest::parse(&read_document(self.member(Path::new("index.json"))?)?, "its index")?;
        let digest = manifest::choose(&manifests)?.digest;
        let Manifest { config, layers } = Manifest::find(read(digest)?, read)?;
        let layers = layers.iter().map(|layer| (path(layer.digest), Some(layer.digest))).collect();
        Ok(Contents { digest: Some(digest), config: read(config.digest)?, layers })
    }
}

/// A FIFO or a device would never end.
fn open_regular(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// `name` with no `.` or `..`, and never above where it starts.
pub fn normal(name: &Path) -> PathBuf {
    name.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
        path
    })
}
