//! What the simulation's two honest sides never do to each other.

mod admission;
mod hostile;
