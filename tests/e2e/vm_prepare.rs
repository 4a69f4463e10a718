//! `vm prepare`.

use crate::harness::{World, guest_kernel, have};

#[test]
fn a_kernel_package_is_prepared() {
    let Some(kernel) = guest_kernel().filter(|_| have(&["lz4"])) else { return };
    let prepared = World::new().proxenos("vm prepare --json --kernel").arg(&kernel).json();
    assert!(kernel.ends_with(format!("vmlinuz-{}", prepared["version"].as_str().unwrap())));
}
