//! What the console's pages and the hub's have in common: the look, the frame, the components and the headers.
//!
//! Pages are written with `maud`, which escapes all that is spliced in. Text from outside also goes through
//! [`Text`] or [`Block`], which spell out what would be invisible. No page may have an inline script or style.

mod components;
mod frame;
mod headers;
mod table;
mod text;
mod values;

pub use components::{Tab, Tone, badge, card, empty, facts, heading, notice, pager, stat, tabs};
pub use frame::{Frame, Link};
pub use headers::{CSS, HTML, JAVASCRIPT, SVG, check_origin, is_loopback_host, response};
pub use table::{Column, Row, table};
pub use text::{Block, Text, clipped, plain};
pub use values::{ago, count, duration, short_id, time, usd};

/// The stylesheet, to be served as [`CSS`].
pub const STYLESHEET: &str = include_str!("../assets/pages.css");
/// The icon, to be served as [`SVG`].
pub const ICON: &str = include_str!("../assets/icon.svg");
