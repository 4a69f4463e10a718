//! Lets this executable start in any image, by bringing the host's loader and libraries along.
//!
//! The init starts as root, with some capabilities, so no code of the image may be loaded into it.

use std::path::Path;
use std::{fs, io};

use super::INIT;
use super::binds::{self, Bind, Binds};
use crate::sys;

/// The end of the name of the file that lists libraries to load into every program. No flag turns it off.
const PRELOAD_LIST: &[u8] = b"so.preload\0";

/// Mounts all that is needed in the directory `inside`, and returns the command that starts it.
pub fn add(binds: &mut Binds, inside: &Path, staging: &Path) -> io::Result<Vec<String>> {
    let mut mount = |name: &Path, file| {
        let at = inside.join(name.file_name().unwrap_or_default());
        binds.0.insert(at.clone(), Bind::Own(file));
        at.display().to_string()
    };
    let (libraries, program) = (sys::libraries(), mount(Path::new(INIT), std::env::current_exe()?));
    let Some((loader, libraries)) = libraries.split_first() else { return Ok(vec![program]) };
    for library in libraries {
        mount(library, library.canonicalize()?);
    }
    let copy = binds::write(staging.join("loader"), &without_preload_list(fs::read(loader)?), 0o755)?;
    Ok(vec![mount(loader, copy), "--library-path".into(), inside.display().to_string(), program])
}

/// Empties that file's name in a loader, which would otherwise read the image's.
fn without_preload_list(mut loader: Vec<u8>) -> Vec<u8> {
    while let Some(found) = loader.windows(PRELOAD_LIST.len()).position(|bytes| bytes == PRELOAD_LIST) {
        let start = loader[..found].iter().rposition(|&byte| byte == b'/').map_or(found, |slash| slash + 1);
        // What is left names a directory, which no loader can map.
        loader[start..found + PRELOAD_LIST.len()].fill(0);
    }
    loader
}
