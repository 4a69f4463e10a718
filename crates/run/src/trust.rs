//! Has a sandbox's programs trust its run's authority, beside those that they would trust anyway.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use proxenos_image::Image;
use proxenos_inspect::Authority;
use proxenos_inspect::trust::TrustStore;
use proxenos_sandbox::{Mount, Source, Spec};
use rustix::fs::{Mode, OFlags};

use crate::Caller;

/// At the top, where no image has a link and no share can be in the way.
const AUTHORITY: &str = "/.trust/authority.pem";
const BUNDLE: &str = "/.trust/bundle.pem";
const JAVA_STORE: &str = "/.trust/bundle.jks";
/// Where Debian and Alpine, Red Hat, SUSE and others keep the public authorities.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Each names a bundle. The first serves OpenSSL, Go and Rust; the others serve programs that bring their own.
const VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];
/// The one variable that every JVM reads, however it is started.
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const MAX_BUNDLE_BYTES: u64 = 4 << 20;

/// A file of certificates.
struct Bundle {
    /// Where it is, with links resolved.
    path: PathBuf,
    pem: Vec<u8>,
}

/// Adds the files and variables to `spec`.
pub(crate) fn install(spec: &mut Spec, authority: &Authority, image: Option<&Image>, caller: &Caller) {
    let mut store = TrustStore::new(authority);
    let alone = store.pem();
    let system = |image| SYSTEM_BUNDLES.iter().find_map(|path| Bundle::read(path.as_ref(), image));
    let own = system(image);
    // An image may have none, or be where only its engine can read it.
    let borrowed = own.is_none().then(|| system(None)).flatten();
    let named = VARIABLES.iter().filter_map(|name| Bundle::read(variable(spec, name)?.as_ref(), image));
    let of_gate = caller.variable("SSL_CERT_FILE").and_then(|path| Bundle::read(path.as_ref(), None));
    own.iter().for_each(|bundle| store.add(&bundle.pem));
    borrowed.into_iter().chain(named).chain(of_gate).for_each(|bundle| store.add(&bundle.pem));

    // Some programs read no variable, and some are started with none.
    let replaced = own.map(|bundle| bundle.path).filter(|path| is_systems(spec, path, image));
    let pem = store.pem();
    let files = [
        (AUTHORITY.into(), Source::File(alone)),
        (BUNDLE.into(), Source::File(pem.clone())),
        (JAVA_STORE.into(), Source::Binary(store.java())),
    ];
    let files = files.into_iter().chain(replaced.map(|path| (path, Source::File(pem))));
    spec.mounts.extend(files.map(|(at, source)| Mount { at, source }));

    let mut options = variable(spec, JAVA_OPTIONS).unwrap_or_default().to_owned();
    options.push(if options.is_empty() { "" } else { " " });
    options.push(format!("-Djavax.net.ssl.trustStore={JAVA_STORE}"));
    spec.environment.extend(VARIABLES.map(|name| (name.into(), BUNDLE.into())));
    spec.environment.push((JAVA_OPTIONS.into(), options));
}

fn variable<'a>(spec: &'a Spec, name: &str) -> Option<&'a OsStr> {
    spec.environment.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
}

/// Whether what the sandbox shows at `path` is its system's, and not something shared or hidden.
fn is_systems(spec: &Spec, path: &Path, image: Option<&Image>) -> bool {
    let nearest = spec.mounts.iter().rfind(|mount| path.starts_with(&mount.at));
    nearest.map_or(image.is_some(), |mount| mount.source == Source::System)
}

impl Bundle {
    /// The regular file at `path` of `image`, or of the host.
    fn read(path: &Path, image: Option<&Image>) -> Option<Bundle> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (file, root) = match image {
            Some(image) => (image.open(path, flags)?, image.root.unpacked()?),
            None => (File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?), Path::new("/")),
        };
        file.metadata().ok().filter(fs::Metadata::is_file)?;
        let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
        let path = Path::new("/").join(real.strip_prefix(root.canonicalize().ok()?).ok()?);
        let mut pem = Vec::new();
        file.take(MAX_BUNDLE_BYTES).read_to_end(&mut pem).ok()?;
        Some(Bundle { path, pem })
    }
}
