//! Jobs in the real sandbox: as the current user and, if that is root, as an ordinary user too.
#![cfg(test)]

#[cfg(target_os = "linux")]
mod cases;

fn main() {
    #[cfg(target_os = "linux")]
    {
        proxenos_sandbox::become_init_if_asked();
        cases::play_all();
    }
}
