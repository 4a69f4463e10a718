//! Human approvals: which calls wait for a person, the durable queue in which they wait, and the answers.
//!
//! A question is a row in the store. Whoever answers it first, in any process, closes the row and
//! records that in one transaction. So each question has exactly one closing event.

mod answer;
mod approval;
mod condition;
pub mod hosts;
mod question;
mod queue;
mod record;
mod request;
mod rules;
mod standing;
mod table;
mod webhook;

pub use answer::{Answer, WAKE, answer, answer_by, close_run, count, find, most_urgent, waiting};
pub use approval::{Approval, Glance, indented};
pub use question::Question;
pub use queue::{Open, Queue};
pub use request::Request;
pub use rules::Rules;
pub use standing::{Decided, Standing, decided, post, withdraw};
pub use webhook::Webhook;
