//! What a prompt shows. It offers the code only together with all of the arguments.

use proxenos_approval::{Approval, indented};
use proxenos_proto::text::Escaped;

pub const CODE_DIGITS: usize = 6;
/// Starts each row that the agent wrote, so that none can pass for one of ours.
const GUTTER: &str = "  | ";
/// Leaves room on its row for what is typed.
const CURSOR: &str = "> ";

pub struct Page {
    /// A row each, all of which fit on the screen.
    pub lines: Vec<String>,
    pub offers_code: bool,
}

impl Page {
    pub fn new(approval: &Approval, code: &str, remark: &str, (rows, columns): (usize, usize)) -> Page {
        let Approval { id, identity, expires, on_timeout, .. } = approval;
        let ours = |lines: &[&str]| lines.iter().flat_map(|line| wrap(line, "", columns)).collect::<Vec<_>>();
        let title = format!("Proxenos: approval {id} for {}", Escaped(identity.as_str()));
        let deadline = format!("With no answer by {expires:.0}: {on_timeout}.");
        let heading = [ours(&[&title, &deadline, ""]), wrap(&approval.summary(), GUTTER, columns)].concat();
        let ending = |offer: &str| {
            ours(&["", offer, "Type n to deny, or l to answer later. Then press Enter.", remark, CURSOR])
        };

        let is_signed = approval.approver_pubkey.is_some();
        let offer = match is_signed {
            true => format!("Only the approver's signature approves: proxenos approve {id} --key NAME"),
            false if approval.is_about_host() => {
                format!("Type {code} to allow it once, {code}r for this run, or {code}a for always.")
            }
            false => format!("Type {code} to approve."),
        };
        // What has more bytes than the screen has room for need not be laid out.
        let may_fit = approval.arguments.get().len() <= rows * columns * 2;
        if let Some(Ok(arguments)) = may_fit.then(|| indented(&approval.arguments)) {
            let compact = vec![Escaped(approval.arguments.get()).to_string()];
            for layout in [arguments, compact] {
                let body = layout.iter().flat_map(|line| wrap(line, GUTTER, columns)).collect();
                let lines = [heading.clone(), body, ending(&offer)].concat();
                if lines.len() <= rows && columns > GUTTER.len() + 2 {
                    return Page { lines, offers_code: !is_signed };
                }
            }
        }

        let size =
            format!("The arguments ({} bytes) do not fit on this screen.", approval.arguments.get().len());
        let elsewhere = ours(&["", &size, "Read them elsewhere with: proxenos approvals"]);
        let offer = if is_signed { offer } else { format!("Then approve with: proxenos approve {id}") };
        let mut lines = [heading, elsewhere, ending(&offer)].concat();
        lines.drain(..lines.len().saturating_sub(rows));
        Page { lines, offers_code: false }
    }
}

/// Terminals disagree on widths outside ASCII, so each such character is given two columns.
fn wrap(text: &str, gutter: &str, columns: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), gutter.to_owned(), gutter.len());
    for c in text.chars() {
        let width = if c.is_ascii() { 1 } else { 2 };
        // The last column stays empty, since some terminals wrap as soon as it is filled.
        if used + width >= columns && used > gutter.len() {
            rows.push(std::mem::replace(&mut row, gutter.into()));
            used = gutter.len();
        }
        row.push(c);
        used += width;
    }
    rows.push(row);
    rows
}

#[cfg(test)]
mod tests {
    use proxenos_proto::name::{Name, RunId};

    use super::*;

    fn page(arguments: &str, size: (usize, usize)) -> Page {
        let approval = Approval {
            id: "hg_1".into(),
            run: Some(RunId(1)),
            identity: Name::default(),
            kind: "tool".into(),
            server: "bank".into(),
            subject: "pay".into(),
            subject_digest: String::new(),
            approver_pubkey: None,
            asked: Default::default(),
            expires: Default::default(),
            on_timeout: "deny".into(),
            arguments: serde_json::from_str(arguments).unwrap(),
        };
        Page::new(&approval, "123456", "", size)
    }

    #[test]
    fn the_code_is_offered_only_with_every_character_on_the_screen() {
        let mut offered = 0;
        for (rows, columns) in [(1, 1), (3, 200), (500, 3), (12, 40), (24, 80), (60, 200)] {
            for length in [1, 30, 400, 5000] {
                let page = page(&format!(r#"{{"to":"{}"}}"#, "東".repeat(length)), (rows, columns));
                let text = page.lines.concat();
                assert!(page.lines.len() <= rows);
                assert_eq!(text.contains("123456"), page.offers_code);
                assert_eq!(text.matches('東').count(), if page.offers_code { length } else { 0 });
                let width = |line: &String| line.chars().count() + line.matches('東').count();
                assert!(!page.offers_code || page.lines.iter().all(|line| width(line) < columns));
                offered += usize::from(page.offers_code);
            }
        }
        assert!(offered >= 7, "{offered}");
    }

    #[test]
    fn many_short_values_are_packed_to_fit() {
        let page = page(&format!("[{}0]", "1,".repeat(99)), (24, 80));
        assert!(page.offers_code && page.lines.concat().contains("[1,1,1,"));
    }
}
