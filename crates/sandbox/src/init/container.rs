//! The init in a Docker container: it checks the root that the engine has built, and completes it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use proxenos_proto::{Reason, Result};
use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::mounts::{self, open};
use super::program::Program;
use super::{Step, Streams, confine, network, shield};
use crate::channel::{Channel, Handover, Prepare};
use crate::docker::{Greeting, SOCKET, check_volume};
use crate::limits::has_killed;
use crate::{Account, Source, Spec};

/// Where the container's own cgroup counts what it has killed for memory, in each version.
const MEMORY_EVENTS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
const PIPEFS_MAGIC: u64 = 0x5049_5045;
const MAX_ACCOUNTS_BYTES: u64 = 4 << 20;

/// Who runs the program, and what the mounts must be.
pub(super) struct Setting {
    account: Account,
    /// Whether that is the host's user, for whom the image was not made.
    is_stranger: bool,
    greeting: Greeting,
}

/// Fetches the supervisor's channel from the socket beside `program`.
pub(super) fn connect(program: &Path) -> io::Result<(Channel, Setting)> {
    let socket = program.with_file_name(SOCKET);
    let keeper = Channel::from(OwnedFd::from(UnixStream::connect(&socket)?));
    let (greeting, mut channel) = keeper.receive::<Greeting>()?;
    // Under a rootless engine, the host's user is root here.
    let owner = fs::metadata(socket).map(|found| Account { uid: found.uid(), gid: found.gid() })?;
    let (account, is_stranger) = (greeting.account.unwrap_or(owner), greeting.account.is_none());
    Ok((channel.pop().ok_or(io::ErrorKind::NotConnected)?.into(), Setting { account, is_stranger, greeting }))
}

pub(super) fn run(channel: &Channel, Setting { account, is_stranger, greeting }: Setting) -> Result<()> {
    let (Prepare { spec, on_terminal }, descriptors) =
        channel.receive().step("read the sandbox's description")?;
    let stdio = Streams::given(on_terminal, &mut descriptors.into_iter());
    for (at, identity) in greeting.expected {
        let found = open(CWD, &at).and_then(|found| Ok(rustix::fs::fstat(found)?));
        if !found.is_ok_and(|found| (found.st_dev, found.st_ino) == identity) {
            let message = format!("the Docker engine mounted something else at {}", at.display());
            return Err(Reason::PathRefused
                .error(message)
                .hint("The image or the host may have a link on that path."));
        }
    }
    for volume in &greeting.volumes {
        // The image's links may lead it elsewhere.
        let volume = volume.canonicalize().step(format_args!("find the volume {}", volume.display()))?;
        check_volume(&volume, &spec.mounts)?;
        if is_stranger {
            let _ = open(CWD, &volume).and_then(|volume| give(volume, account));
        }
    }
    let (sockets, socket_requests) = network::capture(&spec.captured)?;
    complete_root(&spec, account)?;
    if is_stranger {
        make_welcome(&spec, account);
    }
    stdio.iter().flatten().for_each(allow_reopening);
    become_user(account).step(format_args!("become user {}", account.uid))?;
    shield()?;

    let (streams, master) = Streams::open(stdio)?;
    let program = Program::find(&spec, streams)?;
    let [proc, root] =
        ["/proc", "/"].map(|path| File::open(path).map(OwnedFd::from).step(format_args!("open {path}")));
    let handover = Handover::new(proc?, root?, master, sockets).step("open a pidfd")?;
    handover.send(channel, true).step("hand the sockets over")?;
    confine::apply(&spec, program.stdio(), account.uid == 0)?;

    let events = MEMORY_EVENTS.into_iter().find_map(|path| File::open(path).ok());
    let is_out_of_memory = || {
        let read = |mut events: &File| events.rewind().and_then(|()| io::read_to_string(events)).ok();
        events.as_ref().and_then(read).is_some_and(|events| has_killed(&events))
    };
    program.run(channel, &socket_requests, spec.limits.memory_bytes.and(Some(&is_out_of_memory)))
}

/// Makes the directories and links, which an engine cannot.
fn complete_root(spec: &Spec, account: Account) -> Result<()> {
    let root = open(CWD, Path::new("/")).step("open the root")?;
    for mount in spec.mounts.iter().filter(|mount| !mount.at.exists()) {
        let made = match &mount.source {
            Source::Directory => {
                mounts::make_directory(&root, &mount.at).and_then(|made| give(made, account))
            }
            Source::Link(target) => mounts::make_link(&root, &mount.at, target),
            _ => Ok(()),
        };
        made.step(format_args!("make {}", mount.at.display()))?;
    }
    Ok(())
}

/// Gives the host's user a name, and the directories that the image meant for its own. Without them, much still works.
fn make_welcome(spec: &Spec, account: Account) {
    let home = spec
        .environment
        .iter()
        .rfind(|(name, _)| name == "HOME")
        .map_or(Path::new("/"), |(_, it)| it.as_ref());
    for directory in [home, &spec.directory] {
        let _ = open_in_image(directory, OFlags::DIRECTORY).and_then(|directory| give(directory, account));
    }
    let _ = open_in_image(Path::new("/etc/passwd"), OFlags::RDWR | OFlags::APPEND).and_then(|accounts| {
        let Account { uid, gid } = account;
        let known = io::read_to_string((&accounts).take(MAX_ACCOUNTS_BYTES))?;
        if known.lines().any(|line| line.split(':').nth(2) == Some(&uid.to_string())) {
            return Ok(());
        }
        writeln!(
            &accounts,
            "{}agent:x:{uid}:{gid}::{}:/bin/sh",
            if known.ends_with('\n') { "" } else { "\n" },
            home.display()
        )
    });
}

/// Never reaches what is mounted from the host.
fn open_in_image(path: &Path, flags: OFlags) -> io::Result<File> {
    let (flags, within) =
        (flags | OFlags::NONBLOCK | OFlags::CLOEXEC, ResolveFlags::NO_XDEV | ResolveFlags::NO_MAGICLINKS);
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), within)?.into())
}

fn give(file: impl AsFd, Account { uid, gid }: Account) -> io::Result<()> {
    Ok(rustix::fs::chownat(
        file,
        "",
        Some(Uid::from_raw(uid)),
        Some(Gid::from_raw(gid)),
        AtFlags::EMPTY_PATH,
    )?)
}

/// `/dev/stdout` opens a pipe anew, which only its owner may. A pipe has no name by which others could reach it.
fn allow_reopening(stream: &OwnedFd) {
    if rustix::fs::fstatfs(stream).is_ok_and(|system| system.f_type as u64 == PIPEFS_MAGIC) {
        let _ = rustix::fs::fchmod(stream, Mode::from_raw_mode(0o666));
    }
}

/// Keeps only the capability that it takes to give up the rest for good.
fn become_user(Account { uid, gid }: Account) -> rustix::io::Result<()> {
    let (uid, gid, last) = (Uid::from_raw(uid), Gid::from_raw(gid), CapabilitySet::SETPCAP);
    rustix::thread::set_keep_capabilities(true)?;
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    let sets = CapabilitySets { effective: last, permitted: last, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)
}
