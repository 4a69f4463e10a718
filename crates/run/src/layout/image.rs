//! The part of the root that a sandbox adds to an image.

use std::path::{Path, PathBuf};

use proxenos_image::Image;
use proxenos_policy::Policy;
use proxenos_proto::Result;
use proxenos_sandbox::{HOSTNAME, Source};

use super::Layout;
use super::system::{PROCESSORS, name_service};
use crate::Caller;

/// Where a named home goes if the image's user has none.
const SPARE_HOME: &str = "/home/agent";

impl Layout {
    /// `image` is `None` while it is not in the cache, which is enough to say what is shared.
    pub(super) fn over_image(policy: &Policy, caller: &Caller, image: Option<&Image>) -> Result<Layout> {
        let mut layout = Layout { home: image.map_or("/".into(), home_of), ..Layout::default() };
        for (at, content) in name_service().into_iter().chain([("/etc/hostname", format!("{HOSTNAME}\n"))]) {
            layout.mount(at, Source::File(content));
        }
        layout.mirror(Path::new(PROCESSORS));
        layout.mount("/tmp", Source::Directory);
        layout.mount("/dev/shm", Source::Scratch);
        if let Some(name) = &policy.sandbox.home {
            if layout.home == Path::new("/") {
                layout.home = SPARE_HOME.into();
            }
            layout.mount(layout.home.clone(), super::named_home(name, caller)?);
        }
        let directory = image.and_then(|image| image.config.directory.clone());
        // Docker makes it if it is missing. One that is there may be reached through a link.
        let is_missing = |path: &&PathBuf| image.is_some_and(|image| !image.has(path));
        directory.iter().filter(is_missing).for_each(|path| layout.mount(path, Source::Directory));
        layout.directory = directory;
        Ok(layout)
    }
}

fn home_of(image: &Image) -> PathBuf {
    let declared = image.config.environment.iter().rfind(|(name, _)| name == "HOME");
    declared.map_or_else(|| image.config.user.home.clone(), |(_, home)| Path::new("/").join(home))
}
