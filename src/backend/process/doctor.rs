//! Looks for the account, the directory and each program.

use std::{os::unix::fs::MetadataExt, path::PathBuf};

use anyhow::{Result, ensure};

use super::{
    Processes,
    dialect::{ProcessSpec, Spec},
};
use crate::{
    backend::{Rehearsal, doctor::Examination},
    config::Config,
    model::{Finding, Workload},
};

pub fn examine(config: &Config, rehearsals: &[&Rehearsal]) -> Examination {
    const SUBJECT: &str = "the account and the directories";
    let fix = "mend `user`, `directory` or `runner_dir` in [process]";
    let backend = Processes::new(config).map_err(|error| Finding::failed(SUBJECT, error, fix))?;
    let mut findings = vec![Finding::passed(SUBJECT)];
    for rehearsal @ Rehearsal { order, .. } in rehearsals {
        let spec = Spec::parse(&order.jobspec, &order.workload);
        for process in spec.iter().flat_map(|spec| spec.processes.values()) {
            let program = &process.command[0];
            let fix = "install it, or give its path in `command`; a relative path begins in `runner_dir`";
            let subject = format!("the program {program}");
            findings.push(match Finding::of(&subject, find(&backend, process, program), fix) {
                failure if failure.fix.is_some() && may_appear(&order.workload) => {
                    Finding::note(subject, "it is not there yet, but `init` or `files` may provide it")
                }
                finding => finding,
            });
        }
        findings.push(rehearsal.judge(spec));
    }
    Ok(findings)
}

fn may_appear(workload: &Workload) -> bool {
    !workload.init.is_empty() || workload.containers().any(|container| !container.files.is_empty())
}

fn find(backend: &Processes, process: &ProcessSpec, program: &str) -> Result<()> {
    let directories: Vec<PathBuf> = match program {
        _ if program.starts_with('/') => vec!["/".into()],
        _ if program.contains('/') => {
            backend.runner_dir.iter().map(|home| home.join(&process.working_dir)).collect()
        }
        _ => {
            let path = process.env.get("PATH").or(backend.inherited.get("PATH"));
            std::env::split_paths(path.map_or("/bin:/usr/bin", String::as_str)).collect()
        }
    };
    let mut found = directories.iter().filter_map(|directory| directory.join(program).metadata().ok());
    ensure!(found.any(|file| file.is_file() && file.mode() & 0o111 != 0), "there is no such executable file");
    Ok(())
}
