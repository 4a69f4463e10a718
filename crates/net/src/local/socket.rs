//! A Unix socket: nobody else may be able to replace it, and its listener must be the right user.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use proxenos_proto::{Because, Reason, Result};
use tokio::net::UnixStream;

use super::Trust;

const STICKY: u32 = 0o1000;
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;
const BACKLOG_PAUSE: Duration = Duration::from_millis(5);

pub async fn connect(path: &Path, trust: &Trust) -> Result<UnixStream> {
    check(path, trust, &mut 0)?;
    let connected = loop {
        match UnixStream::connect(path).await {
            // The listener's backlog is full. Unlike TCP, this kind of socket does not wait by itself.
            Err(error) if error.kind() == ErrorKind::WouldBlock => tokio::time::sleep(BACKLOG_PAUSE).await,
            other => break other.and_then(|stream| Ok((stream.peer_cred()?.uid(), stream))),
        }
    };
    let (user, stream) =
        connected.because(Reason::UpstreamUnreachable, format_args!("cannot reach {}", path.display()))?;
    trust.check_listener(user).map(|()| stream)
}

/// Checks each step of `path`, and of wherever a link on it leads.
fn check(path: &Path, trust: &Trust, links: &mut u32) -> Result<()> {
    // Rebuilt, since a slash at the end would have a link followed unseen.
    for step in path.components().collect::<std::path::PathBuf>().ancestors() {
        let shown = step.display();
        let refuse = |why: String| Err(Reason::SkillUnavailable.error(format!("{shown} {why}")));
        let found = fs::symlink_metadata(step)
            .because(Reason::UpstreamUnreachable, format_args!("cannot reach {shown}"))?;
        if !trust.has_user(found.uid()) {
            return refuse(format!("belongs to user {}: see `expected_user`", found.uid()));
        }
        if found.is_symlink() {
            *links += 1;
            if *links > MAX_LINKS {
                return refuse("leads through too many links".into());
            }
            let target = fs::read_link(step).because(Reason::UpstreamUnreachable, &shown)?;
            check(&step.with_file_name(target), trust, links)?;
        } else if found.is_dir() && found.mode() & STICKY == 0 {
            if found.mode() & OTHERS_WRITE != 0 {
                return refuse("can be written by anyone".into());
            }
            if found.mode() & GROUP_WRITES != 0 && !trust.has_group(found.gid()) {
                return refuse(format!("can be written by group {}: see `socket_group`", found.gid()));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn the_directories_behind_a_link_are_checked_too() {
        let (root, trust) = (tempfile::tempdir().unwrap(), Trust::new(None, None).unwrap());
        let (open, link) = (root.path().join("open"), root.path().join("link"));
        fs::create_dir_all(open.join("inner")).unwrap();
        symlink("open/inner/", &link).unwrap();
        for (mode, is_safe) in [(0o755, true), (0o757, false), (0o1777, true)] {
            fs::set_permissions(&open, fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(check(&link, &trust, &mut 0).is_ok(), is_safe, "{mode:o}");
        }
        symlink("loop", root.path().join("loop")).unwrap();
        assert!(check(&root.path().join("loop"), &trust, &mut 0).unwrap_err().message.contains("too many"));
    }
}
