//! New objects. Git believes an object's name, so a false one could stand in for a file of the user's, or for
//! one that is yet to be fetched. A power cut can leave an empty one.

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flate2::bufread::ZlibDecoder;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::refs::{is_hex, is_id};
use super::{Plan, Repository, Step};
use crate::dir::{Dir, naming};
use crate::upper::Kind;

/// Never from `PATH`, which can lead into a directory that a program has written.
const GIT: [&str; 3] = ["/usr/bin/git", "/usr/local/bin/git", "/run/current-system/sw/bin/git"];
/// The files of a pack. Git finds it by its index, so that comes last.
const PACK: [&str; 4] = ["pack", "mtimes", "promisor", "idx"];

/// Each has the id that its file's name claims.
enum Object {
    Loose(String),
    /// Git LFS's.
    Large(String),
    /// It is known by its index.
    Pack(String),
}

/// The system's git, if it has one.
pub fn host_git() -> Option<&'static Path> {
    GIT.iter().map(Path::new).find(|git| git.exists())
}

/// Plans the sound ones, and says whether all are. None of the host's is replaced, whatever was repacked.
pub(super) fn plan(repository: &Repository, plan: &mut Plan) -> io::Result<bool> {
    let (layer, mut are_sound, mut new) = (repository.layer, true, Vec::<PathBuf>::new());
    let is_file = |path: &Path| layer.upper.kind(path) == Some(Kind::File);
    for (path, entry) in layer.upper.below(&repository.at) {
        let name = path.strip_prefix(&repository.at).ok().and_then(Path::to_str);
        let Some(object) = name.and_then(Object::named).filter(|_| entry.kind != Kind::Whiteout) else {
            continue;
        };
        let (is_pack, pack) = (matches!(object, Object::Pack(_)), path.with_extension("pack"));
        let is_stray = is_pack && matches!(layer.upper.kind(&pack), None | Some(Kind::Whiteout));
        if is_stray || layer.host.stat(path)?.is_some_and(|found| found.len() > 0) {
            continue;
        }
        let is_whole = is_file(path) && (!is_pack || is_file(&pack));
        if !is_whole || (plan.is_checked && !object.is_sound(&layer.upper.dir, path).map_err(naming(path))?) {
            are_sound = false;
        } else if is_pack {
            new.extend(PACK.map(|kind| path.with_extension(kind)).into_iter().filter(|part| is_file(part)));
        } else {
            new.push(path.into());
        }
    }
    plan.steps.extend(new.iter().cloned().map(Step::Object));
    plan.steps.push(Step::Sync(new));
    Ok(are_sound)
}

impl Object {
    fn named(name: &str) -> Option<Object> {
        let (object, id): (fn(String) -> Object, _) = match name.split('/').collect::<Vec<_>>()[..] {
            // `git maintenance` has a prefix of its own.
            ["objects", "pack", file] => match file.strip_suffix(".idx")?.split_once('-')? {
                ("pack" | "loose", id) => (Object::Pack, id.into()),
                _ => return None,
            },
            ["objects", fan, rest] if fan.len() == 2 => (Object::Loose, format!("{fan}{rest}")),
            ["lfs", "objects", one, two, id] if is_hex(one) && is_hex(two) => (Object::Large, id.into()),
            _ => return None,
        };
        is_id(&id).then(|| object(id))
    }

    fn is_sound(&self, upper: &Dir, path: &Path) -> io::Result<bool> {
        match self {
            Object::Large(id) => has_id(&mut upper.file(path)?, id),
            Object::Loose(id) => {
                let mut content = ZlibDecoder::new(BufReader::new(upper.file(path)?));
                match has_id(&mut content, id) {
                    Err(error) if error.raw_os_error().is_none() => Ok(false),
                    // Git takes nothing after the end.
                    matches => Ok(matches? && content.into_inner().read(&mut [0])? == 0),
                }
            }
            Object::Pack(id) => host_git().map_or(Ok(true), |git| is_indexed_truly(git, upper, path, id)),
        }
    }
}

fn has_id(content: &mut impl Read, id: &str) -> io::Result<bool> {
    let mut hasher = Context::new(if id.len() == 40 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
    let mut chunk = [0; 1 << 15];
    while let length @ 1.. = content.read(&mut chunk)? {
        hasher.update(&chunk[..length]);
    }
    Ok(hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == id)
}

/// Has git read the pack as it does one from a stranger, outside any repository and with no settings.
fn is_indexed_truly(git: &Path, upper: &Dir, index: &Path, id: &str) -> io::Result<bool> {
    let (parent, name) = upper.parent(index)?;
    let mut command = Command::new(git);
    command.args(["-c", "pack.writeReverseIndex=false", "index-pack", "--verify"]);
    command.args((id.len() == 64).then_some("--object-format=sha256")).arg(name.with_extension("pack"));
    command
        .current_dir(parent.alias())
        .env_clear()
        .env("GIT_DIR", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1");
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    status.code().map(|code| code == 0).ok_or_else(|| io::Error::other("its check was interrupted"))
}
