//! `leveret check`: verifies a stopped broker's data, and repairs it when asked to.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::base::QueueId;
use crate::runtime::disk::{Files, lock};
use crate::store::{self, Report, Setup, Tuning};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a broker that is not running
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR")]
    data_dir: PathBuf,
    /// Set damaged bytes aside and keep every intact record, so that the broker starts again
    #[arg(long)]
    repair: bool,
}

pub fn run(Args { data_dir, repair }: Args) -> anyhow::Result<()> {
    let _lock = lock(&data_dir).with_context(|| format!("cannot use {}", data_dir.display()))?;
    let disk = || Box::new(Files::default()) as _;
    let report =
        store::check(&Setup { root: &data_dir, disk: &disk, tuning: Tuning::for_cores(1), secret: 0 }, repair)?;
    ensure!(report.cores > 0, "{} holds no data of leveret's", data_dir.display());
    print(&report, repair, &mut std::io::stdout().lock())?;
    ensure!(repair || report.findings.is_empty(), "the data is damaged; --repair gives up what is listed as lost");
    Ok(())
}

fn print(report: &Report, repair: bool, out: &mut impl Write) -> std::io::Result<()> {
    let name = |id: &QueueId| match report.queues.get(id) {
        // A client chose the name, and must not be able to steer the terminal with it.
        Some(def) => format!("queue {:?} in vhost {:?}", def.name.to_string(), def.vhost.to_string()),
        None if *id == QueueId::TOPOLOGY => "the definitions".into(),
        None => format!("queue {}, which is deleted", id.0),
    };
    for finding in &report.findings {
        let (path, bytes) = (finding.path.display(), &finding.bytes);
        writeln!(out, "{path} is damaged at offsets {} to {}: {}", bytes.start, bytes.end, finding.consequence)?;
        for (queue, count) in &finding.lost {
            writeln!(out, "  lost: {count} of {}", name(queue))?;
        }
        if let Some(copy) = &finding.set_aside {
            writeln!(out, "  set aside in {}", copy.display())?;
        }
    }
    for queue in &report.adopted {
        let verb = if repair { "are now" } else { "would be" };
        writeln!(out, "messages that have lost their queue's definition {verb} in {}", name(queue))?;
    }
    for (queue, count) in report.messages.iter().filter(|(id, count)| report.queues.contains_key(id) && **count > 0) {
        writeln!(out, "intact: {count} of {}", name(queue))?;
    }
    let verdict = match (report.findings.is_empty(), repair) {
        (true, _) => "no damage",
        (false, true) => "repaired",
        (false, false) => "damaged",
    };
    writeln!(out, "{verdict} (cores: {}, queues: {})", report.cores, report.queues.len())
}
