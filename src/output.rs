//! Everything that is printed passes through here, so that outside text stays text.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use proxenos_policy::Problems;
use proxenos_proto::text::Escaped;
use proxenos_proto::{Because, Error, Reason, Result};
use serde::Serialize;
use serde_json::{Value, json};

/// What the shell reports for a program that `SIGPIPE` ended.
const EXIT_BROKEN_PIPE: i32 = 141;

/// Why a command failed.
pub struct Failure {
    pub error: Error,
    /// The places in an Agentfile, if the fault is in one.
    problems: Option<Box<Problems>>,
    /// Keys that the command's JSON has whether or not it succeeds.
    keys: Value,
}

/// As ECMA-48 numbers them.
#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
}

/// Standard output. If its reader goes away, the process ends quietly.
pub struct Stdout;

impl Failure {
    /// Adds the keys of the object `keys` to the JSON form.
    pub fn with(self, keys: Value) -> Failure {
        Failure { keys, ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure { error, problems: None, keys: json!({}) }
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        Failure { error: problems.clone().into(), problems: Some(problems.into()), keys: json!({}) }
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(EXIT_BROKEN_PIPE),
            outcome => outcome,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// Prints one line of a result.
pub fn line(text: impl Display) -> Result<()> {
    verbatim(format!("{}\n", Escaped(&text.to_string())))
}

/// The same, after a word of ours that a terminal shows in `colour`.
pub fn marked(word: &str, colour: Colour, text: impl Display) -> Result<()> {
    verbatim(painted(word, colour, &io::stdout()))?;
    line(text)
}

/// Prints `value` as one line of JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value).because(Reason::FileUnwritable, "cannot write JSON")?)
}

/// Prints a peer's text, which may have many lines. Nothing in it can act on a terminal, even after a pipe.
pub fn text(text: &str) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    // Invisible characters can deceive a reader, but a file needs them for many a script.
    let is_kept = |c: char| matches!(c, '\n' | '\t') || !(is_terminal || c.is_control());
    let mut shown = String::with_capacity(text.len() + 1);
    for (place, piece) in text.match_indices(|_| true) {
        match piece {
            "\r" if text[place..].starts_with("\r\n") => shown.push('\r'),
            _ if piece.chars().all(is_kept) => shown += piece,
            _ => shown += &Escaped(piece).to_string(),
        }
    }
    if !shown.is_empty() && !shown.ends_with('\n') {
        shown.push('\n');
    }
    verbatim(shown)
}

/// Prints what is our own, or has been escaped.
pub fn verbatim(bytes: impl AsRef<[u8]>) -> Result<()> {
    Stdout.write_all(bytes.as_ref()).because(Reason::FileUnwritable, "cannot write to standard output")
}

/// Prints a value beside each label. A label with no value is left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, impl Into<Option<String>>)>) -> Result<()> {
    table(facts.into_iter().filter_map(|(label, value)| Some([label.into(), value.into()?])))
        .iter()
        .try_for_each(line)
}

/// Prints `rows` in columns, below their `heading`.
pub fn listing<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    table([heading.map(Into::into)].into_iter().chain(rows)).iter().try_for_each(line)
}

/// Lays `rows` out in columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| Escaped(&cell).to_string())).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let lay_out = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| lay_out(row).trim_end().into()).collect()
}

/// Tells the user something that is no result.
pub fn note(text: impl Display) {
    to_stderr(Escaped(&text.to_string()));
}

pub fn warn(text: &str) {
    labelled("warning", Colour::Yellow, text);
}

pub fn report(failure: &Failure, as_json: bool) {
    let Failure { error, problems, keys } = failure;
    if as_json {
        let mut object = keys.clone();
        object["error"] = json!(error);
        if let Some(problems) = problems {
            object["error"]["problems"] = json!(problems);
        }
        let _ = json(&object);
    } else if let Some(problems) = problems {
        to_stderr(problems.render());
    } else {
        labelled("error", Colour::Red, &format!("{error} [{}]", error.reason));
        note(format_args!("  {}", error.hint));
    }
}

fn labelled(label: &str, colour: Colour, text: &str) {
    to_stderr(format_args!("proxenos: {}: {}", painted(label, colour, &io::stderr()), Escaped(text)));
}

fn painted(label: &str, colour: Colour, stream: &impl IsTerminal) -> String {
    let is_plain =
        !stream.is_terminal() || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_plain { label.into() } else { format!("\x1b[1;{}m{label}\x1b[0m", colour as u8) }
}

fn to_stderr(escaped: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(format!("{escaped}{}", line_ending()).as_bytes());
}

/// While a program has the terminal in raw mode, a line feed alone does not return the cursor.
fn line_ending() -> &'static str {
    #[cfg(target_os = "linux")]
    if rustix::termios::tcgetattr(io::stderr())
        .is_ok_and(|modes| !modes.output_modes.contains(rustix::termios::OutputModes::OPOST))
    {
        return "\r\n";
    }
    "\n"
}
