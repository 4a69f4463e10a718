//! What is mounted into a container from a private directory, for as long as the container is starting.

use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use proxenos_proto::Result;
use serde_json::Value;
use tokio::net::UnixListener;

use super::binds::{Bind, Binds};
use super::{Greeting, PATIENCE, Request, SOCKET, check_volume, config, loader};
use crate::Source;
use crate::channel::Channel;
use crate::init::Step;

pub struct Staged {
    listener: UnixListener,
    greeting: Greeting,
    _directory: Directory,
}

/// What is mounted from it stays mounted when it is removed.
struct Directory(PathBuf);

impl Staged {
    /// Also returns the container's description.
    pub fn new(request: &Request, mut volumes: Vec<PathBuf>) -> Result<(Staged, Value)> {
        let mut name = [0; 16];
        getrandom::fill(&mut name).step("name the init's directory")?;
        // An image that knew the name could put its own files there.
        let name = format!("proxenos-{:032x}", u128::from_ne_bytes(name));
        let (directory, inside) = (request.container.staging.join(&name), PathBuf::from(format!("/.{name}")));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&directory);
        let made = made.and_then(|()| directory.canonicalize());
        let directory = Directory(made.step(format_args!("make {}", directory.display()))?);

        let mut binds = Binds::plan(&request.mounts, &directory.0)?;
        volumes.retain(|volume| !binds.0.contains_key(volume));
        volumes.iter().try_for_each(|volume| check_volume(volume, &request.mounts))?;
        let command =
            loader::add(&mut binds, &inside, &directory.0).step("gather this program's libraries")?;
        binds.0.insert(inside.join(SOCKET), Bind::Own(directory.0.join(SOCKET)));
        // By a relative name, since a socket's path may have only 108 bytes.
        let listener = std::env::set_current_dir(&directory.0).and_then(|()| UnixListener::bind(SOCKET));

        let is_sharing = request.mounts.iter().any(|mount| matches!(mount.source, Source::Host { .. }));
        let account = (!is_sharing).then_some(request.container.account);
        let greeting = Greeting { account, expected: binds.expected(), volumes };
        let staged =
            Staged { listener: listener.step("listen for the container")?, greeting, _directory: directory };
        Ok((staged, config::describe(request, &binds, &command)))
    }

    /// Waits for the init, and gives it the supervisor's channel.
    pub async fn greet(self, channel: &Channel) -> Result<()> {
        let greet = async {
            let init = tokio::time::timeout(PATIENCE, self.listener.accept()).await??.0.into_std()?;
            init.set_nonblocking(false)?;
            Channel::from(OwnedFd::from(init)).send(&self.greeting, &[channel.as_fd()])
        };
        greet.await.step("greet the container's init")
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // One by one, since a cover is a directory that not even its owner may list.
        let remove = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        fs::read_dir(&self.0).into_iter().flatten().flatten().for_each(|entry| _ = remove(&entry.path()));
        let _ = remove(&self.0);
    }
}
