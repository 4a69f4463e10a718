//! The part of the root that every sandbox has: the system's programs, and an `/etc` made for it.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use proxenos_sandbox::{GATE_ADDRESS, HOSTNAME, Source};

use super::Layout;
use crate::Caller;

const DIRECTORIES: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store", PROCESSORS];
/// Where runtimes count the processors.
pub(super) const PROCESSORS: &str = "/sys/devices/system/cpu";

/// Old system accounts have these as their homes, and they must not be covered with scratch.
const PROGRAM_HOMES: [&str; 4] = ["/usr", "/usr/bin", "/usr/sbin", "/usr/lib"];

/// What programs need of `/etc`. A list of what to show fails closed: it keeps out passwords, host
/// keys and registry tokens even when root runs the sandbox. A final `*` matches any ending.
const SETTINGS: &str = "alternatives bash.bashrc ca-certificates chromium* crypto-policies debian_version fonts groff \
    ImageMagick* inputrc java* ld.so.* locale.alias localtime lsb-release magic manpath.config maven mime.types \
    os-release perl php profile protocols python* R services shells terminfo texmf timezone vim zsh";
/// The same, for directories that hold private keys too.
const NESTED_SETTINGS: [&str; 9] = [
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/pki/java",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/ssh/ssh_known_hosts",
];

impl Layout {
    pub(super) fn system(caller: &Caller, home: &Path) -> Layout {
        let mut layout = Layout { user: user_name(caller), home: caller.home.clone(), ..Layout::default() };
        let is_setting = |name: &str| {
            SETTINGS.split_whitespace().any(|wanted| {
                wanted.strip_suffix('*').map_or(name == wanted, |start| name.starts_with(start))
            })
        };
        let settings = fs::read_dir("/etc").into_iter().flatten().flatten();
        let settings = settings
            .filter(|entry| entry.file_name().to_str().is_some_and(is_setting))
            .map(|entry| entry.path());
        for path in DIRECTORIES.into_iter().chain(NESTED_SETTINGS).map(Into::into).chain(settings) {
            layout.mirror(&path);
        }

        let is_personal = home.exists() && !PROGRAM_HOMES.iter().any(|system| home == Path::new(system));
        layout.covered_home = (is_personal && layout.is_shared(home)).then(|| home.into());

        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let (user, home) = (&layout.user, caller.home.display());
        let generated = [
            (
                "/etc/passwd",
                format!("{user}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
            ),
            ("/etc/group", format!("{user}:x:{gid}:\nnogroup:x:65534:\n")),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ];
        for (at, content) in generated.into_iter().chain(name_service()) {
            layout.mount(at, Source::File(content));
        }
        layout
    }

    /// Shows `path` as the host has it: as a link, read-only, or not at all.
    pub(super) fn mirror(&mut self, path: &Path) {
        match fs::read_link(path) {
            Ok(target) => self.links.push((path.into(), target)),
            Err(error) if error.kind() == ErrorKind::InvalidInput => self.mount(path, Source::System),
            Err(_) => {}
        }
    }
}

/// The files that lead every look-up to the gate.
pub(super) fn name_service() -> [(&'static str, String); 2] {
    [
        ("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n")),
        ("/etc/resolv.conf", format!("nameserver {GATE_ADDRESS}\n")),
    ]
}

fn user_name(caller: &Caller) -> String {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let listed = accounts
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&uid))
        .and_then(|line| line.split(':').next());
    // Accounts from a directory service are not in the file.
    let claimed = || caller.variable("USER")?.to_str().filter(|name| !name.contains([':', '\n']));
    listed.or_else(claimed).unwrap_or("agent").into()
}
