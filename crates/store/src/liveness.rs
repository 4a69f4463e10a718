//! Which runs still have a supervisor. Each holds a FIFO open, and the kernel closes it however that
//! process ends. The same FIFO lets others reach it, with no process id to go stale.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Reason, Result};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::{RunInfo, Store, home, random};

const DIRECTORY: &str = "live";
/// A FIFO is made and then opened. One that is younger than this may be between the two.
const CLAIM_TIME: Duration = Duration::from_secs(60);
const FLAGS: OFlags = OFlags::NONBLOCK.union(OFlags::CLOEXEC).union(OFlags::NOFOLLOW);

/// Shows that a run's supervisor lives. Keep it until the run's end is committed.
///
/// Its descriptor is non-blocking, and yields the bytes that [`Store::ring`] sends.
#[derive(Debug)]
pub struct Liveness {
    run: RunId,
    path: PathBuf,
    fifo: OwnedFd,
}

impl Liveness {
    /// The id of the run.
    pub const fn run(&self) -> RunId {
        self.run
    }
}

impl Store {
    /// Mints a run's id, and shows from now on that this process supervises it.
    pub fn claim_run(&self) -> Result<Liveness> {
        let run = RunId(u64::from_ne_bytes(random()?));
        let path = self.fifo_path(run);
        let make = || rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR);
        let claim = || -> io::Result<_> {
            if make().is_err() {
                home::make_private(&self.home().join(DIRECTORY))?;
                make()?;
            }
            // As a writer too, or it would read as ended after each ring.
            Ok(rustix::fs::open(&path, OFlags::RDWR | FLAGS, Mode::empty())?)
        };
        let fifo = claim().because(Reason::StoreUnavailable, format_args!("making {}", path.display()))?;
        Ok(Liveness { run, path, fifo })
    }

    /// Sends one byte to the run's supervisor, or returns false if it has none. Needs no database write.
    pub fn ring(&self, run: RunId, byte: u8) -> Result<bool> {
        let Some(mut fifo) = reach(&self.fifo_path(run))? else { return Ok(false) };
        match fifo.write_all(&[byte]) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            sent => sent.map(|()| true).because(Reason::StoreUnavailable, format_args!("reaching run {run}")),
        }
    }

    /// Whether the run has a supervisor.
    pub fn is_supervised(&self, run: RunId) -> Result<bool> {
        Ok(reach(&self.fifo_path(run))?.is_some())
    }

    /// The runs that are listed as running but have no supervisor. Removes the FIFOs of dead supervisors.
    pub fn abandoned_runs(&self) -> Result<Vec<RunInfo>> {
        let mut abandoned = Vec::new();
        for info in self.runs(true, usize::MAX)? {
            let path = self.fifo_path(info.run);
            // Looking again leaves out a run that ended in good order since it was listed.
            if reach(&path)?.is_none() && self.find_run(&info.run.to_string())? == info {
                let _ = fs::remove_file(path);
                abandoned.push(info);
            }
        }
        self.remove_old_fifos();
        Ok(abandoned)
    }

    /// A supervisor that dies before its run's start or after its end leaves a FIFO that no row leads to.
    fn remove_old_fifos(&self) {
        for entry in fs::read_dir(self.home().join(DIRECTORY)).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|found| found.modified()).map(|made| made.elapsed());
            if matches!(age, Ok(Ok(age)) if age > CLAIM_TIME) && matches!(reach(&entry.path()), Ok(None)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn fifo_path(&self, run: RunId) -> PathBuf {
        self.home().join(DIRECTORY).join(run.to_string())
    }
}

impl AsFd for Liveness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }
}

impl Drop for Liveness {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Opens a FIFO for writing, which works only while someone has it open for reading.
fn reach(path: &Path) -> Result<Option<File>> {
    match rustix::fs::open(path, OFlags::WRONLY | FLAGS, Mode::empty()) {
        Err(Errno::NXIO | Errno::NOENT) => Ok(None),
        opened => opened
            .map(|fifo| Some(fifo.into()))
            .because(Reason::StoreUnavailable, format_args!("opening {}", path.display())),
    }
}
