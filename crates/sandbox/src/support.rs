//! What this kernel offers, and the fix when it will not make a sandbox.

use std::path::Path;

use proxenos_proto::{Error, Reason};

use crate::sys;

/// How much the kernel's Landlock adds to the namespaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Landlock {
    /// The kernel has none.
    Absent,
    /// It confines files, but cannot keep the program from a host's socket inside a shared path.
    Files,
    /// It confines files and Unix sockets.
    FilesAndSockets,
}

/// Asks the kernel what its Landlock can do.
pub fn landlock() -> Landlock {
    match sys::landlock_abi() {
        0 => Landlock::Absent,
        1..9 => Landlock::Files,
        _ => Landlock::FilesAndSockets,
    }
}

/// The AppArmor profile that lets `executable` make user namespaces, as Ubuntu 24.04 requires.
pub fn apparmor_profile(executable: &Path) -> String {
    // AppArmor reads the path as a pattern.
    let literal = |c: char| [r#"\"*?[]{}^,"#.contains(c).then_some('\\'), Some(c)];
    let path: String = executable.to_string_lossy().chars().flat_map(literal).flatten().collect();
    format!("abi <abi/4.0>, profile proxenos \"{path}\" flags=(unconfined) {{ userns, }}")
}

/// Adds the cause and its fix to the kernel's bare refusal of a namespace.
pub(crate) fn explain_unavailable(failure: &str) -> Error {
    let setting =
        |name: &str| std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok();
    explain(failure, setting, &std::env::current_exe().unwrap_or_else(|_| "/path/to/proxenos".into()))
}

fn explain(failure: &str, setting: impl Fn(&str) -> Option<String>, executable: &Path) -> Error {
    let is = |name: &str, value: &str| setting(name).is_some_and(|text| text.trim() == value);
    let refusal = |cause: &str| Reason::SandboxUnavailable.error(format!("{cause} ({failure})"));
    for (name, fix) in [("user.max_user_namespaces", 16384), ("kernel.unprivileged_userns_clone", 1)] {
        if is(name, "0") {
            return refusal(&format!("user namespaces are forbidden, because {name} is 0")).hint(format!(
                "Run `sudo sysctl -w {name}={fix}`, and put that setting in /etc/sysctl.d to keep it."
            ));
        }
    }
    if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        let profile = apparmor_profile(executable);
        return refusal("AppArmor forbids user namespaces to programs that have no profile").hint(format!(
            "Give Proxenos one: printf '%s\\n' '{}' | sudo tee /etc/apparmor.d/proxenos && \
             sudo apparmor_parser -r /etc/apparmor.d/proxenos",
            profile.replace('\'', r"'\''")
        ));
    }
    refusal("this system does not allow the user namespaces that a sandbox needs").hint(
        "Use Linux 5.14 or later, outside any other sandbox. Start a Docker container with `--security-opt \
         seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint_with(name: &str, value: &str) -> String {
        let setting = |asked: &str| (asked == name).then(|| format!("{value}\n"));
        explain("EPERM", setting, Path::new("/opt/bin/proxenos")).hint.into()
    }

    #[test]
    fn a_path_is_no_pattern_in_the_profile() {
        assert!(apparmor_profile(Path::new("/a b/[1]*/\"p")).contains(r#" "/a b/\[1\]\*/\"p" "#));
    }

    #[test]
    fn each_cause_gets_its_own_fix() {
        let apparmor = hint_with("kernel.apparmor_restrict_unprivileged_userns", "1");
        assert!(apparmor.contains(r#"profile proxenos "/opt/bin/proxenos" flags=(unconfined) { userns, }"#));
        assert!(hint_with("kernel.unprivileged_userns_clone", "0").contains("unprivileged_userns_clone=1"));
        assert!(hint_with("kernel.unprivileged_userns_clone", "1").contains("Linux 5.14"));
        let restricted = |name: &str| name.contains("apparmor").then(|| "1\n".to_owned());
        let error = explain("unshare", restricted, Path::new("/opt/bin/proxenos"));
        assert_eq!(error.reason, Reason::SandboxUnavailable);
        assert!(error.message.contains("AppArmor forbids user namespaces"), "{error}");
    }
}
