//! The users and groups that may have a hand in a local server.

use proxenos_proto::{Reason, Result};

const ROOT: u32 = 0;
const USERS: &str = "/etc/passwd";
const GROUPS: &str = "/etc/group";

/// Root, ourselves, and whomever the operator has named.
#[derive(Debug, Clone, Copy)]
pub struct Trust {
    own: u32,
    pub(super) expected_user: Option<u32>,
    group: Option<u32>,
}

/// The start of a line of either file: a name, its number, and then a user's group or a group's members.
struct Line<'a> {
    name: &'a str,
    id: u32,
    related: &'a str,
}

impl Trust {
    /// Each of `expected_user` and `group` is a number, or a name in the system's files.
    pub fn new(expected_user: Option<&str>, group: Option<&str>) -> Result<Trust> {
        Ok(Trust {
            own: rustix::process::geteuid().as_raw(),
            expected_user: expected_user.map(|name| number(name, USERS)).transpose()?,
            group: group.map(|name| number(name, GROUPS)).transpose()?,
        })
    }

    /// Root may always listen, as it does for a service that systemd starts on demand.
    pub(super) fn check_listener(&self, user: u32) -> Result<()> {
        let expected = self.expected_user.unwrap_or(self.own);
        if user == expected || user == ROOT {
            return Ok(());
        }
        Err(Reason::SkillUnavailable
            .error(format!("the listener is user {user}, not {expected}: see `expected_user`")))
    }

    pub(super) fn has_user(&self, user: u32) -> bool {
        user == ROOT || user == self.own || Some(user) == self.expected_user
    }

    pub(super) fn has_group(&self, group: u32) -> bool {
        Some(group) == self.group || self.is_private(group, &read(USERS), &read(GROUPS))
    }

    /// Whether it is the group of a trusted user of the same name, and has no other member.
    fn is_private(&self, group: u32, users: &str, groups: &str) -> bool {
        let Some(group) = lines(groups).find(|line| line.id == group) else { return false };
        let members = || lines(users).filter(|user| user.related.parse() == Ok(group.id));
        members().any(|user| user.name == group.name)
            && members().all(|user| self.has_user(user.id))
            && group.related.split(',').all(|name| name.is_empty() || name == group.name)
    }
}

fn number(name: &str, file: &str) -> Result<u32> {
    let listed = || lines(&read(file)).find(|line| line.name == name).map(|line| line.id);
    let unknown = || Reason::NotEnforceable.error(format!("{file} has no `{name}`")).hint("Give its number.");
    name.parse().ok().or_else(listed).ok_or_else(unknown)
}

/// A file that cannot be read vouches for nobody.
fn read(file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into()
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some(Line { name: fields.next()?, id: fields.nth(1)?.parse().ok()?, related: fields.next()? })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADA: Trust = Trust { own: 1000, expected_user: None, group: None };

    #[test]
    fn a_group_is_private_only_if_nobody_else_is_in_it() {
        let ada = "ada:x:1000:1000::/:/bin/sh\n";
        for (users, groups, is_private) in [
            (ada, "ada:x:1000:", true),
            (ada, "ada:x:1000:ada", true),
            (ada, "ada:x:1000:bob", false),
            (ada, "staff:x:1000:", false),
            (ada, "", false),
            ("ada:x:1000:1000:\nbob:x:1001:1000:", "ada:x:1000:", false),
            ("bob:x:1001:1000:", "bob:x:1000:", false),
        ] {
            assert_eq!(ADA.is_private(1000, users, groups), is_private, "{users} {groups}");
        }
    }

    #[test]
    fn an_expected_user_takes_our_place_as_the_listener() {
        let accepted = |trust: Trust| [0, 1000, 1001].map(|user| trust.check_listener(user).is_ok());
        assert_eq!(accepted(ADA), [true, true, false]);
        assert_eq!(accepted(Trust { expected_user: Some(1001), ..ADA }), [true, false, true]);
    }
}
