//! Reading tasks for a page, in time that grows neither with their number nor with their size.

use proxenos_proto::Result;
use proxenos_proto::bytes::Id;
use proxenos_proto::wire::Role;

use super::{Dossier, TaskView};
use crate::Agent;
use crate::tables::tasks;

impl Agent {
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
