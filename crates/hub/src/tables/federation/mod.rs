//! Peer hubs: who they are, what this hub tells them, what it keeps of theirs, and the mail that waits for them.

pub mod feed;
pub mod foreigners;
pub mod parcels;
pub mod peers;
