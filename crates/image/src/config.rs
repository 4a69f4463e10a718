//! What an image says about how to run it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use proxenos_proto::{Reason, Result};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::manifest::{self, Platform};
use crate::source::normal;

/// As many as Docker stacks.
const MAX_LAYERS: usize = 127;

/// An image's settings, with its user looked up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// What goes before the command.
    pub entrypoint: Vec<String>,
    /// The command, unless another is given.
    pub command: Vec<String>,
    /// Its variables.
    pub environment: Vec<(String, String)>,
    /// Where it starts, if it says.
    pub directory: Option<PathBuf>,
    /// Who it runs as.
    pub user: User,
}

/// An account of the image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Its number.
    pub uid: u32,
    /// Its group's.
    pub gid: u32,
    /// Its home directory.
    pub home: PathBuf,
}

/// The configuration as it is written.
#[derive(Deserialize)]
pub struct Document {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
    rootfs: Layers,
}

/// The text of an image's `/etc/passwd` and `/etc/group`.
pub struct Accounts {
    users: String,
    groups: String,
}

/// The settings as they are written.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Option<Vec<Digest>>,
}

impl Config {
    /// The program and its arguments, as `docker run IMAGE COMMAND...` has them.
    pub fn command_line(&self, given: &[String]) -> Vec<String> {
        [&self.entrypoint[..], if given.is_empty() { &self.command } else { given }].concat()
    }
}

impl Document {
    /// Reads the configuration of an image that has `layers` layers.
    pub fn parse(text: &[u8], layers: usize) -> Result<Document> {
        let document: Document = manifest::parse(text, "its configuration")?;
        document.platform.check()?;
        if layers != document.layers().len() || layers > MAX_LAYERS {
            let named = document.layers().len();
            let message = format!("it has {layers} layers, names {named}, and may have {MAX_LAYERS}");
            return Err(Reason::ImageInvalid.error(message));
        }
        Ok(document)
    }

    /// The digest of each layer once it is decompressed.
    pub fn layers(&self) -> &[Digest] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    pub fn settings(self) -> Settings {
        self.config.unwrap_or_default()
    }
}

impl Accounts {
    /// No more is read of either file.
    pub const MAX_FILE: u64 = 4 << 20;

    /// `file` gives the content at an absolute path.
    pub fn read(file: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Accounts> {
        let text = |path| file(path).map(|bytes| String::from_utf8_lossy(&bytes).into());
        Ok(Accounts { users: text("/etc/passwd")?, groups: text("/etc/group")? })
    }

    /// Of the image that is unpacked at `root`.
    pub fn in_tree(root: &Path) -> Result<Accounts> {
        Accounts::read(|path| Ok(read_inside(root, path).unwrap_or_default()))
    }
}

impl Settings {
    pub fn config(self, accounts: &Accounts) -> Result<Config> {
        let Settings { entrypoint, cmd, env, working_dir, user } = self;
        let split = |entry: &String| entry.split_once('=').map(|(name, value)| (name.into(), value.into()));
        Ok(Config {
            entrypoint: entrypoint.unwrap_or_default(),
            command: cmd.unwrap_or_default(),
            environment: env.iter().flatten().filter_map(split).collect(),
            directory: working_dir.filter(|path| !path.is_empty()).map(|path| absolute(&path)),
            user: User::find(&user.unwrap_or_default(), &accounts.users, &accounts.groups)?,
        })
    }
}

impl User {
    /// `wanted` is `USER[:GROUP]`, each a name or a number. A number needs no entry.
    fn find(wanted: &str, accounts: &str, groups: &str) -> Result<User> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let user = if user.is_empty() { "0" } else { user };
        let missing =
            |name: &str| Reason::ImageInvalid.error(format!("it runs as `{name}`, which it does not have"));
        let number = |fields: &Option<Vec<&str>>, at: usize| fields.as_ref()?.get(at)?.parse().ok();

        let account = entry(accounts, user);
        let uid = number(&account, 2).or(user.parse().ok()).ok_or_else(|| missing(user))?;
        let gid = match group {
            "" => number(&account, 3).unwrap_or(0),
            _ => number(&entry(groups, group), 2).or(group.parse().ok()).ok_or_else(|| missing(group))?,
        };
        Ok(User { uid, gid, home: absolute(account.as_ref().and_then(|it| it.get(5)).unwrap_or(&"")) })
    }
}

fn absolute(path: &str) -> PathBuf {
    Path::new("/").join(normal(Path::new(path)))
}

/// The fields of the line with this name or number.
fn entry<'a>(table: &'a str, wanted: &str) -> Option<Vec<&'a str>> {
    let mut lines = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    lines.find(|fields| fields[0] == wanted || fields.get(2) == Some(&wanted))
}

/// Opens `path`, with links followed as they would be if `root` were the root.
pub fn open_inside(root: &Path, path: &Path, flags: OFlags) -> io::Result<File> {
    let (root, path) = (File::open(root)?, Path::new(".").join(path));
    loop {
        // The kernel asks for another try if anything was renamed meanwhile, anywhere.
        match rustix::fs::openat2(&root, &path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT)
        {
            Err(Errno::AGAIN) => {}
            opened => return Ok(opened?.into()),
        }
    }
}

/// A FIFO is not waited for.
fn read_inside(root: &Path, path: &str) -> io::Result<Vec<u8>> {
    let (file, mut text) =
        (open_inside(root, Path::new(path), OFlags::RDONLY | OFlags::NONBLOCK)?, Vec::new());
    file.take(Accounts::MAX_FILE).read_to_end(&mut text).map(|_| text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_of_an_image_climbs_above_its_root() {
        let accounts = Accounts { users: "root:x:0:0::/../../host:".into(), groups: String::new() };
        let config =
            Settings { working_dir: Some("a/../../../b".into()), ..Settings::default() }.config(&accounts);
        let Config { directory, user, .. } = config.unwrap();
        assert_eq!((directory, user.home), (Some("/b".into()), "/host".into()));
    }

    #[test]
    fn a_user_is_found_as_docker_finds_it() {
        let find = |wanted| {
            let user =
                User::find(wanted, "root:x:0:0::/root:/bin/sh\napp:x:1000:50::/home/app:\n", "staff:x:7:\n");
            user.map(|User { uid, gid, home }| format!("{uid} {gid} {}", home.display())).ok()
        };
        let found = ["", "app", "1000", "app:staff", "5", "5:6"].map(|wanted| find(wanted).unwrap());
        assert_eq!(
            found,
            ["0 0 /root", "1000 50 /home/app", "1000 50 /home/app", "1000 7 /home/app", "5 0 /", "5 6 /"]
        );
        assert_eq!(["nobody", "app:wheel"].map(find), [None, None]);
    }
}
