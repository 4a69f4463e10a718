//! Finding and listing tasks. A page takes a time that grows neither with their number nor with their size.

use proxenos_proto::Result;
use proxenos_proto::bytes::Id;
use proxenos_proto::wire::Role;

use super::{Dossier, TaskView};
use crate::Agent;
use crate::tables::tasks::{self, Head};

const PAGE: u32 = 64;

impl Agent {
    /// The one task whose id starts with `prefix`, or for `last` the newest.
    pub fn task(&self, prefix: &str) -> Result<Dossier> {
        self.store.read(|sql| Dossier::whole(sql, self, tasks::find(sql, self, prefix)?))
    }

    /// The task that the approval `id` is about, without its content if that is over `most_bytes`.
    pub fn task_held_by(&self, id: &str, most_bytes: u64) -> Result<Option<Dossier>> {
        let task = self.store.read(|sql| tasks::held_by(sql, self, id))?;
        task.map(|task| self.task_within(&task, None, most_bytes)).transpose()
    }

    /// The latest `limit` tasks that came before `head` in its conversation, the oldest first. A conversation
    /// belongs to one peer and one skill, whatever another calls its own.
    pub(crate) fn conversation(&self, head: &Head, limit: u32) -> Result<Vec<Dossier>> {
        self.store.read(|sql| {
            tasks::conversation(sql, self, head, limit)?
                .into_iter()
                .map(|task| Dossier::brief(sql, self, task))
                .collect()
        })
    }

    /// Shows `visit` the newest tasks, at most `limit`. Returns whether there are more.
    pub fn list_tasks(&self, limit: u64, mut visit: impl FnMut(TaskView) -> Result<()>) -> Result<bool> {
        let (mut before, mut left) = (None, limit);
        while left > 0 {
            let (page, next) = self.page_of_tasks(before, left.min(PAGE.into()) as u32)?;
            (before, left) = (next, left - page.len() as u64);
            page.into_iter().try_for_each(&mut visit)?;
            if next.is_none() {
                return Ok(false);
            }
        }
        Ok(!self.store.read(|sql| tasks::newest(sql, self, before.unwrap_or(i64::MAX), 1))?.is_empty())
    }

    /// Up to `limit` tasks, the newest first, and what to give as `before` for those that follow.
    pub fn page_of_tasks(&self, before: Option<i64>, limit: u32) -> Result<(Vec<TaskView>, Option<i64>)> {
        self.store.read(|sql| {
            let mut page = tasks::newest(sql, self, before.unwrap_or(i64::MAX), limit + 1)?;
            let has_more = page.len() > limit as usize;
            page.truncate(limit as usize);
            let next = page.last().filter(|_| has_more).map(|last| last.head.number);
            let views = page.into_iter().map(|task| Ok(Dossier::brief(sql, self, task)?.view()));
            Ok((views.collect::<Result<_>>()?, next))
        })
    }

    /// As [`Agent::task`], but without its content if that is over `most_bytes`. Only for a task that an agent
    /// sent to itself does `role` matter.
    pub fn task_within(&self, prefix: &str, role: Option<Role>, most_bytes: u64) -> Result<Dossier> {
        self.store.read(|sql| {
            let side =
                prefix.parse::<Id>().ok().zip(role).map(|(id, role)| tasks::by_id(sql, self, id, role));
            let task = side.transpose()?.flatten().map_or_else(|| tasks::find(sql, self, prefix), Ok)?;
            Dossier::within(sql, self, task, most_bytes)
        })
    }
}
