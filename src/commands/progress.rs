//! A progress bar for files. It is drawn only on a terminal, and only for what is large enough to take time.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const SMALLEST: u64 = 2 << 20;

/// A bar that is cleared when it is dropped.
pub fn bar(doing: &'static str, bytes: u64) -> ProgressBar {
    if bytes < SMALLEST {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg:11} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::new(bytes).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
