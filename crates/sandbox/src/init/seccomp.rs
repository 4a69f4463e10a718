//! The system calls that a sandboxed program may not make.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// Interfaces that no namespace contains, or that are a common way into the kernel.
const FORBIDDEN: [i64; 9] = [
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_setns,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
];

/// Calls whose arguments a filter cannot see. They seem not to exist, so that libraries fall back.
const ABSENT: [i64; 2] = [libc::SYS_clone3, libc::SYS_io_uring_setup];

/// The network namespace contains these. It does not contain `AF_VSOCK`, for one.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// The same number on every architecture.
const SYS_FCHMODAT2: i64 = 452;

/// Calls that set a file's mode: the number, the mode's position, and that of the flags that make it count.
const MODE_SETTERS: &[(i64, u8, Option<u8>)] = &[
    (libc::SYS_fchmod, 1, None),
    (libc::SYS_fchmodat, 2, None),
    (SYS_FCHMODAT2, 2, None),
    (libc::SYS_mknodat, 2, None),
    (libc::SYS_openat, 3, Some(2)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2, Some(1)),
];

/// For each call, the cases in which it is refused. No case means always.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

pub(super) fn apply(is_hosts_root: bool) -> Result<(), seccompiler::Error> {
    let mut forbidden = Rules::from(FORBIDDEN.map(|call| (call, Vec::new())));
    let mut absent = Rules::from(ABSENT.map(|call| (call, Vec::new())));
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        forbidden.insert(call, vec![SeccompRule::new(vec![has_bits(0, libc::CLONE_NEWUSER as u32)?])?]);
    }
    let typing = [libc::TIOCSTI, libc::TIOCLINUX]
        .map(|request| SeccompRule::new(vec![compare(1, SeccompCmpOp::Eq, request as u32)?]));
    forbidden.insert(libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?);
    let foreign = SOCKET_FAMILIES.map(|family| compare(0, SeccompCmpOp::Ne, family as u32));
    forbidden
        .insert(libc::SYS_socket, vec![SeccompRule::new(foreign.into_iter().collect::<Result<_, _>>()?)?]);
    if is_hosts_root {
        // A set-id file that root leaves in the project would give root to any user of the host.
        for &(call, mode, flags) in MODE_SETTERS {
            forbidden.insert(call, set_id_cases(mode, flags)?);
        }
        absent.insert(libc::SYS_openat2, Vec::new());
    }
    seccompiler::apply_filter(&compile(forbidden, libc::EPERM)?)?;
    seccompiler::apply_filter(&[&WITHOUT_X32[..], &compile(absent, libc::ENOSYS)?].concat())
}

/// The x32 ABI passes the architecture check with other call numbers, and so would pass every rule.
const WITHOUT_X32: [sock_filter; 3] = [
    sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: 0 },
    sock_filter { code: (libc::BPF_JMP | libc::BPF_JGE) as u16, jt: 0, jf: 1, k: 0x4000_0000 },
    sock_filter {
        code: libc::BPF_RET as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
    },
];

fn set_id_cases(mode: u8, flags: Option<u8>) -> Result<Vec<SeccompRule>, BackendError> {
    let mut cases = Vec::new();
    for bit in [libc::S_ISUID, libc::S_ISGID] {
        let Some(flags) = flags else {
            cases.push(SeccompRule::new(vec![has_bits(mode, bit)?])?);
            continue;
        };
        for creating in [libc::O_CREAT, libc::O_TMPFILE] {
            cases.push(SeccompRule::new(vec![has_bits(mode, bit)?, has_bits(flags, creating as u32)?])?);
        }
    }
    Ok(cases)
}

fn has_bits(argument: u8, bits: u32) -> Result<SeccompCondition, BackendError> {
    compare(argument, SeccompCmpOp::MaskedEq(bits.into()), bits)
}

/// Compares the low 32 bits alone, since the kernel ignores the rest of these arguments.
fn compare(argument: u8, operator: SeccompCmpOp, value: u32) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value.into())
}

fn compile(rules: Rules, errno: i32) -> Result<BpfProgram, BackendError> {
    let refuse = SeccompAction::Errno(errno.unsigned_abs());
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
}
