//! Reading what `wrk` measured.

use crate::Result;

/// The end of a script. It prints calls a second, the median in milliseconds, and the number of failures.
pub const REPORT: &str = "function done(all, latency)
  local e = all.errors
  print(all.requests / all.duration * 1e6, latency:percentile(50) / 1e3, e.connect + e.read + e.write + e.status)
end";
pub const RATE: usize = 0;
pub const MEDIAN: usize = 1;

/// One column of the report, if no call failed.
pub fn figure(output: &str, column: usize) -> Result<f64> {
    let figures = output.lines().last().unwrap_or_default().split('\t').map(str::parse);
    match figures.collect::<std::result::Result<Vec<f64>, _>>()?[..] {
        [rate, median, 0.0] => Ok([rate, median][column]),
        _ => Err(format!("calls failed:\n{output}").into()),
    }
}
