//! What keeps a cluster from being healthy, for `highwater health` and the console alike.

use highwater_diagnosis::{
    PartitionStatus, Report, TransactionStatus, WeaknessKind, count_by_status,
};
use highwater_metadata::history::name_partitions;

use crate::terminal::plain;

/// How many damaged partitions, and how many hanging transactions, get a command of their own.
const COMMANDS_MAX: usize = 5;

pub fn problems(report: &Report) -> Vec<String> {
    let quorum = (!report.quorum.is_whole).then(|| report.quorum.verdict.clone());
    let statuses = count_by_status(&report.partitions)
        .into_keys()
        .filter(|&status| status != PartitionStatus::Healthy);
    let partitions = statuses.map(|status| {
        let alike = report
            .partitions
            .iter()
            .filter(|partition| partition.status == status);
        format!(
            "{status}: {}",
            name_partitions(alike.map(|partition| partition.name()))
        )
    });
    let disks = report.disk_problems().cloned();
    let damage = report.partitions.iter().filter_map(|partition| {
        let (command, (topic, index)) = (partition.give_up_command.as_ref()?, partition.name());
        Some(format!(
            "{topic}-{index} is damaged, and no replica is known to be sound. If that lasts while \
             every replica runs, see what is lost with: {command}"
        ))
    });
    let expired = weaknesses(report, WeaknessKind::ExpiredCertificate);
    let problems = expired.chain(quorum).chain(disks).chain(partitions);
    let problems = problems.chain(damage.take(COMMANDS_MAX));
    problems.chain(hanging(report).take(COMMANDS_MAX)).collect()
}

pub fn weaknesses(report: &Report, kind: WeaknessKind) -> impl Iterator<Item = String> {
    let alike = report.weaknesses.iter().filter(move |it| it.kind == kind);
    alike.map(|weakness| plain(&weakness.text))
}

fn hanging(report: &Report) -> impl Iterator<Item = String> {
    let all = report.transactions.iter();
    let hanging = all.filter(|transaction| transaction.status == TransactionStatus::Hanging);
    hanging.filter_map(|transaction| {
        let hold = transaction.holds_back.first()?;
        Some(format!(
            "{}-{} has a hanging transaction, which stops read_committed consumers at offset {}. \
             Abort it with: {}",
            hold.topic,
            hold.partition,
            hold.first_offset,
            transaction.abort_command.as_ref()?
        ))
    })
}
