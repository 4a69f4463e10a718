//! The egress gate, and the HTTP server of the model, tool and peer gates.

#[cfg(target_os = "linux")]
pub mod egress;
pub mod front;
