//! The `proxenos` command.
fn main() {}
