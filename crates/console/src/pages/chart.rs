//! Charts, as SVG. Widths are percentages and text is not scaled, so each fits any screen.
//!
//! Floats only place the marks. Every figure that is written comes from the exact amount.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use proxenos_pages::{Tone, clipped, duration, plain};
use proxenos_proto::money::Usd;

use super::step::{Lane, Step};

const CENT: u64 = 1_000_000;
const LANE_HEIGHT: usize = 24;

/// A bar for each day, with what is `held` on top of the last, and a line for the daily `cap`.
pub fn days(days: &[(Timestamp, Usd)], held: Usd, cap: Option<Usd>, height: u32) -> Markup {
    let today = days.last().map_or(Usd::ZERO, |(_, spent)| *spent);
    let highest = days.iter().map(|(_, spent)| *spent).chain(cap).fold(today.saturating_add(held), Usd::max);
    let ticks = ticks(highest);
    let top = ticks.last().map_or(1, |top| top.units()) as f64;
    let rise = |amount: Usd| match amount.units() {
        0 => 0.0,
        // The smallest amount still shows.
        units => (units as f64 / top * f64::from(height)).max(1.5),
    };
    let level = |amount| format!("{:.1}", f64::from(height) - rise(amount));
    let at = |place: f64| percent(place / days.len() as f64);
    let summary = format!("Spend on each of the last {} days. Today: ${today}", days.len());
    html! {
        figure.chart {
            svg height=(height) role="img" aria-label=(summary) {
                @for tick in &ticks {
                    line.rule x2="100%" y1=(level(*tick)) y2=(level(*tick)) {}
                    text x="-10" y=(level(*tick)) dy="4" text-anchor="end" { "$" (tick) }
                }
                @for (index, &(day, spent)) in days.iter().enumerate() {
                    @let (place, back) = (index as f64, days.len() - 1 - index);
                    g.busy {
                        rect.mark x=(at(place + 0.18)) width=(at(0.64)) y=(level(spent)) height=(format!("{:.1}", rise(spent))) rx="2" {}
                        @if back == 0 && held > Usd::ZERO {
                            rect.held x=(at(place + 0.18)) width=(at(0.64)) y=(level(spent.saturating_add(held))) height=(format!("{:.1}", rise(held))) {}
                        }
                        rect.target x=(at(place)) width=(at(1.0)) height=(height) { title { (day.strftime("%b %-d")) ": $" (spent) } }
                        @if back % 7 == 0 {
                            text.wide[back % 14 != 0] x=(at(place + 0.5)) y=(height + 20) text-anchor="middle" {
                                @if back == 0 { "Today" } @else { (day.strftime("%b %-d")) }
                            }
                        }
                    }
                }
                @if let Some(cap) = cap {
                    line.cap x2="100%" y1=(level(cap)) y2=(level(cap)) {}
                    text.named x="4" y=(level(cap)) dy="-7" { "Daily cap $" (cap) }
                }
            }
        }
    }
}

/// How much of `cap` is spent, and how much more is held.
pub fn meter(spent: Usd, held: Usd, cap: Usd) -> Markup {
    let share = |amount: Usd| amount.units() as f64 / cap.units().max(1) as f64;
    let taken = share(spent.saturating_add(held));
    let tone = match taken {
        ..0.8 => Tone::Busy,
        0.8..1.0 => Tone::Warn,
        _ => Tone::Bad,
    };
    html! {
        svg class={ "meter " (tone.class()) } aria-hidden="true" {
            rect.held width=(percent(taken)) height="6" {}
            rect width=(percent(share(spent))) height="6" {}
        }
    }
}

/// Each step as a stroke on its lane, against the time since the run `started`.
pub fn lanes(steps: &[Step], started: Timestamp) -> Markup {
    let end = |step: &Step| step.time.duration_since(started).as_secs_f64().max(0.0);
    let start = |step: &Step| (end(step) - step.length.unwrap_or_default().as_secs_f64()).max(0.0);
    // The run's last record has the length of the whole run.
    let earliest = |step: &Step| if step.lane == Lane::Other { end(step) } else { start(step) };
    let first = steps.iter().map(earliest).fold(f64::MAX, f64::min);
    let span = (steps.iter().map(end).fold(0.0, f64::max) - first).max(0.001);
    let at = |seconds: f64| percent((seconds - first) / span);
    let lanes = Lane::DRAWN.into_iter().filter(|lane| steps.iter().any(|step| step.lane == *lane));
    let lanes: Vec<_> = lanes.collect();
    let height = lanes.len() * LANE_HEIGHT;
    html! {
        @if !lanes.is_empty() {
            figure.chart.lanes {
                svg height=(height) role="img" aria-label="The steps below, against time" {
                    @for (index, lane) in lanes.iter().enumerate() {
                        @let y = index * LANE_HEIGHT + LANE_HEIGHT / 2;
                        line.rule x2="100%" y1=(y) y2=(y) {}
                        text x="-14" y=(y) dy="4" text-anchor="end" { (lane.title()) }
                        @for step in steps.iter().rev().filter(|step| step.lane == *lane) {
                            line class={ "mark " (step.tone.class()) } x1=(at(start(step))) x2=(at(end(step))) y1=(y) y2=(y) {
                                title { (plain(&step.label)) " " (plain(&clipped(&step.subject, 100))) }
                            }
                        }
                    }
                    @for (share, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
                        text x=(percent(share)) y=(height + 16) text-anchor=(anchor) {
                            (duration(Duration::try_from_secs_f64(first + span * share).unwrap_or_default()))
                        }
                    }
                }
            }
        }
    }
}

/// Zero, and up to four round steps that reach `highest`.
fn ticks(highest: Usd) -> Vec<Usd> {
    let highest = u128::from(highest.units().max(CENT));
    let steps = (0..14).flat_map(|power| [1, 2, 5].map(|digit| digit * u128::from(CENT) * 10u128.pow(power)));
    let step = steps.into_iter().find(|step| step * 4 >= highest).unwrap_or(highest);
    (0..=highest.div_ceil(step)).map(|index| Usd::saturating(index * step)).collect()
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share.clamp(0.0, 1.0) * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_is_round_and_reaches_any_amount() {
        let axis = |text: &str| {
            ticks(text.parse().unwrap()).iter().map(Usd::to_string).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            [axis("0"), axis("4"), axis("4.01")],
            ["0.00 0.01", "0.00 1.00 2.00 3.00 4.00", "0.00 2.00 4.00 6.00"]
        );
        let largest = Usd::saturating(u128::MAX);
        assert_eq!(ticks(largest).last(), Some(&largest));
    }
}
