//! The system calls that have no safe wrapper. All of the project's `unsafe` is in this file.
#![expect(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Proof that this process has one thread, and so may fork.
pub(crate) struct Unshared(());

/// Leaves the host's namespaces. The new PID namespace is for children.
pub(crate) fn unshare_namespaces() -> io::Result<Unshared> {
    let flags = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
    // SAFETY: only `FILES`, which is not among the flags, can invalidate descriptors.
    unsafe { rustix::thread::unshare_unsafe(flags) }?;
    Ok(Unshared(()))
}

/// Returns the child's id in the parent, and `None` in the child.
pub(crate) fn fork(_: Unshared) -> io::Result<Option<Pid>> {
    // SAFETY: the kernel refuses a new user namespace to a process with threads, and refuses threads
    // to one that has unshared its PID namespace. So no other thread can hold a lock.
    checked(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Keeps every inherited descriptor above the standard three from reaching the program.
pub fn close_inherited_on_exec() -> io::Result<()> {
    // SAFETY: with this flag nothing is closed, so no owned descriptor is invalidated.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Adds `attributes` to a mount, and to those below it if `recursive`.
pub(crate) fn restrict_mount(
    mount: impl AsFd,
    attributes: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_fd().as_raw_fd(), size_of_val(&change));
    // SAFETY: the kernel only reads the path and `size` bytes of `change`, which outlive the call.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const change, size)
    })
    .map(drop)
}

/// The kernel's Landlock ABI version, or 0 if it has none.
pub(crate) fn landlock_abi() -> i64 {
    const GET_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory and makes no descriptor.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, GET_VERSION) }.max(0)
}

/// Whether this process was started with `signal` ignored, as `nohup` does.
pub fn is_ignored(signal: Signal) -> bool {
    let mut current = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `current`, for which all zeros is valid too.
    unsafe {
        libc::sigaction(signal.as_raw(), ptr::null(), current.as_mut_ptr());
        current.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Runs `work` while `signal` has its default action instead of a handler.
pub fn with_default_action(signal: Signal, work: impl FnOnce()) {
    let mut before = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: all zeros is the default action, which runs no code in this process.
    unsafe { libc::sigaction(signal.as_raw(), MaybeUninit::zeroed().as_ptr(), before.as_mut_ptr()) };
    work();
    // SAFETY: this is the very action that was in place.
    unsafe { libc::sigaction(signal.as_raw(), before.as_ptr(), ptr::null_mut()) };
}

/// Runs `work` with `SIGTTIN` and `SIGTTOU` blocked. Where they are handled, a background job's use of its
/// terminal would otherwise raise them and start again for ever.
pub fn without_terminal_stops<T>(work: impl FnOnce() -> T) -> T {
    let (mut set, mut before) = (MaybeUninit::<libc::sigset_t>::zeroed(), MaybeUninit::zeroed());
    // SAFETY: all zeros is a valid set, and a mask runs no code.
    unsafe {
        libc::sigaddset(set.as_mut_ptr(), libc::SIGTTIN);
        libc::sigaddset(set.as_mut_ptr(), libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), before.as_mut_ptr());
    }
    let outcome = work();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    outcome
}

static INTERRUPT_FROM_TERMINAL: AtomicBool = AtomicBool::new(false);

/// Notes where each `SIGINT` comes from, which the runtime does not tell. Call it before the runtime
/// listens for that signal: its handler then calls this one.
pub fn note_interrupts() {
    extern "C" fn note(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: with `SA_SIGINFO` the kernel passes a valid `siginfo_t`.
        INTERRUPT_FROM_TERMINAL.store(unsafe { (*info).si_code } == libc::SI_KERNEL, Ordering::Relaxed);
    }
    // SAFETY: all zeros is a valid action, and the handler only stores to an atomic.
    unsafe {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
        action.sa_sigaction = note as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(libc::SIGINT, &raw const action, ptr::null_mut());
    }
}

/// Whether the last `SIGINT` was a key and not another process's doing. It needs [`note_interrupts`].
pub fn interrupt_came_from_terminal() -> bool {
    INTERRUPT_FROM_TERMINAL.load(Ordering::Relaxed)
}

/// Has the use of a terminal from its background stop this process and its children, whatever was set or
/// inherited. A shell's `$(...)` ignores these signals, under which a read fails instead.
pub fn allow_terminal_stops() {
    for signal in [libc::SIGTTIN, libc::SIGTTOU] {
        // SAFETY: the default action runs no code in this process.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub(crate) fn ignore(signal: Signal) {
    // SAFETY: an ignored signal runs no code.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
}

/// Undoes an inherited "ignore `SIGCHLD`", under which the kernel discards exit statuses.
pub(crate) fn keep_exit_statuses() {
    // SAFETY: the default action runs no code in this process.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Blocks `SIGCHLD`, and returns a descriptor that is readable while one is pending.
pub(crate) fn child_signals() -> io::Result<OwnedFd> {
    let mut set = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: `sigemptyset` initialises the set before it is read, and nothing else owns the new descriptor.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        checked(libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut()))?;
        checked(libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC)).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// Makes `command`, which leads a process group, take the foreground of `terminal` before it runs.
pub(crate) fn start_in_foreground(command: &mut Command, terminal: OwnedFd) {
    let take = move || {
        // SAFETY: neither disposition runs code. While ignored, `SIGTTOU` cannot stop a background caller.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
        let taken = rustix::termios::tcsetpgrp(&terminal, rustix::process::getpid());
        // SAFETY: as above.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_DFL) };
        Ok(taken?)
    };
    // SAFETY: the closure makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(take) };
}

/// Lets only the packets that pass the classic BPF program `filter` reach `socket`.
pub(crate) fn attach_filter(socket: impl AsFd, filter: &[libc::sock_filter]) -> io::Result<()> {
    let len = filter.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut() };
    let (fd, size) = (socket.as_fd().as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel only copies `program` and the `len` instructions that it points to.
    checked(unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, (&raw const program).cast(), size)
    })
    .map(drop)
}

/// Has the runtime say when `fd` is readable.
pub fn watch(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same until the `AsyncFd` that owns it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Returns once the pipe or socket that `reader` reads has no writer. It reads nothing.
pub async fn closed(reader: &AsyncFd<OwnedFd>) {
    while let Ok(mut readiness) = reader.readable().await {
        if readiness.ready().is_read_closed() {
            return;
        }
        readiness.clear_ready();
    }
}

/// This process's loader, and then its libraries by the names that the loader used. None, if it is static.
pub fn libraries() -> Vec<PathBuf> {
    extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, found: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the C library passes a valid entry with a name, and `found` is the vector below.
        let (base, name, found, loader) = unsafe {
            let found = &mut *found.cast::<Vec<PathBuf>>();
            ((*info).dlpi_addr, CStr::from_ptr((*info).dlpi_name), found, libc::getauxval(libc::AT_BASE))
        };
        // The executable and the kernel's own have no path.
        if name.to_bytes().contains(&b'/') {
            found.insert(
                if base == loader { 0 } else { found.len() },
                OsStr::from_bytes(name.to_bytes()).into(),
            );
        }
        0
    }
    let mut found = Vec::<PathBuf>::new();
    // SAFETY: `note` is called only during this call, with this pointer.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    found
}

/// How fast the processor's cycle counter runs. An emulated guest reads the same one, and can fail to measure it.
pub fn cycles_khz() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        let now = || (std::time::Instant::now(), unsafe { std::arch::x86_64::_rdtsc() });
        let measure = || {
            let (began, first) = now();
            std::thread::sleep(std::time::Duration::from_millis(3));
            let (ended, last) = now();
            last.wrapping_sub(first).saturating_mul(1_000_000) / (ended - began).as_nanos().max(1) as u64
        };
        // The median, since this thread may be put aside between a clock and the counter.
        let mut rates = [measure(), measure(), measure()];
        rates.sort_unstable();
        Some(rates[1])
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Waits for the host to connect to this guest's `port`.
pub(crate) fn accept_vsock(port: u32) -> io::Result<OwnedFd> {
    let listener =
        rustix::net::socket_with(AddressFamily::VSOCK, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: all zeros is a valid address, and the kernel only reads its `size` bytes.
    checked(unsafe {
        let blank = MaybeUninit::<libc::sockaddr_vm>::zeroed().assume_init();
        let address = libc::sockaddr_vm {
            svm_family: libc::AF_VSOCK as _,
            svm_port: port,
            svm_cid: libc::VMADDR_CID_ANY,
            ..blank
        };
        libc::bind(
            listener.as_raw_fd(),
            (&raw const address).cast(),
            size_of_val(&address) as libc::socklen_t,
        )
    })?;
    rustix::net::listen(&listener, 1)?;
    Ok(rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?)
}
