//! What is wrong with an Agentfile, and where.

use std::fmt;

use proxenos_proto::text::Escaped;
use proxenos_proto::{Error, Reason};
use serde::{Serialize, Serializer};

/// Past this many, the file is probably not an Agentfile at all.
pub(crate) const MAX_PROBLEMS: usize = 100;
const MAX_MESSAGE_BYTES: usize = 400;
const MAX_EXCERPT_CHARS: usize = 100;

/// One or more problems, in the order of the file. Serialises as a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problems {
    file: String,
    list: Vec<(Problem, Option<Excerpt>)>,
}

/// One thing to fix. The texts may quote the file, unescaped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub hint: String,
}

/// A line and a column, each from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub line: usize,
    pub column: usize,
}

/// The escaped part of a line around a problem.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Excerpt {
    text: String,
    caret: usize,
}

impl Place {
    pub const START: Place = Place { line: 1, column: 1 };
}

impl Problem {
    pub(crate) fn at(place: Place, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Problem {
            line: place.line,
            column: place.column,
            message: shorten(message.into()),
            hint: shorten(hint.into()),
        }
    }
}

impl Problems {
    pub(crate) fn new(file: &str, source: &str, mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|problem| (problem.line, problem.column));
        problems.dedup();
        let lines: Vec<&str> = source.lines().collect();
        let excerpt = |problem: &Problem| {
            let line = lines.get(problem.line.checked_sub(1)?)?;
            Some(Excerpt::new(line, problem.column.saturating_sub(1)))
        };
        let list = problems.iter().map(|problem| (problem.clone(), excerpt(problem))).collect();
        Problems { file: file.into(), list }
    }

    /// Each problem.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Problem> {
        self.list.iter().map(|(problem, _)| problem)
    }

    /// Every problem as a compiler would show it, safe for a terminal, with no final newline.
    pub fn render(&self) -> String {
        let render = |(problem, excerpt): &(Problem, Option<Excerpt>)| {
            let number = problem.line.to_string();
            let gutter = " ".repeat(number.len());
            let mut lines = vec![
                format!("error: {}", Escaped(&problem.message)),
                format!("{gutter}--> {}", Escaped(&self.locate(problem))),
            ];
            if let Some(Excerpt { text, caret }) = excerpt {
                lines.push(format!("{number} | {text}"));
                lines.push(format!("{gutter} | {:caret$}^", ""));
            }
            lines.push(format!("{gutter} = hint: {}", Escaped(&problem.hint)));
            lines.join("\n")
        };
        self.list.iter().map(render).collect::<Vec<_>>().join("\n\n")
    }

    fn locate(&self, problem: &Problem) -> String {
        format!("{}:{}:{}", self.file, problem.line, problem.column)
    }
}

impl Excerpt {
    fn new(line: &str, column: usize) -> Self {
        let skipped = if column < MAX_EXCERPT_CHARS * 3 / 4 { 0 } else { column - MAX_EXCERPT_CHARS / 2 };
        let mut chars = line.chars().skip(skipped);
        let mut take = |count| Escaped(&chars.by_ref().take(count).collect::<String>()).to_string();
        let before = format!("{}{}", if skipped > 0 { "..." } else { "" }, take(column - skipped));
        let after = take(MAX_EXCERPT_CHARS - (column - skipped));
        let cut = if chars.next().is_some() { "..." } else { "" };
        Excerpt { caret: before.chars().count(), text: format!("{before}{after}{cut}") }
    }
}

/// Cuts out the middle, since a message starts with a quotation and ends with the cause.
fn shorten(text: String) -> String {
    if text.len() <= MAX_MESSAGE_BYTES {
        return text;
    }
    let head = text.floor_char_boundary(MAX_MESSAGE_BYTES / 3);
    let tail = text.ceil_char_boundary(text.len() - MAX_MESSAGE_BYTES / 3);
    format!("{}...{}", &text[..head], &text[tail..])
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().take(1).try_for_each(|first| write!(f, "{}: {}", self.locate(first), first.message))?;
        match self.list.len() {
            0 | 1 => Ok(()),
            count => write!(f, " (and {} more)", count - 1),
        }
    }
}

impl std::error::Error for Problems {}

impl Serialize for Problems {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        let error = Reason::AgentfileInvalid.error(problems.to_string());
        match problems.iter().next() {
            Some(first) => error.hint(first.hint.clone()),
            None => error,
        }
    }
}
