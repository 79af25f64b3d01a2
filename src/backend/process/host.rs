//! What only Linux offers. Elsewhere there is no `/proc`, and process groups have to do.

use std::{fs, path::PathBuf};

use nix::unistd::Pid;

/// A process that has not exited.
pub struct Entry {
    pub pid: Pid,
    pub parent: Pid,
    pub session: Pid,
}

impl Entry {
    pub fn working_directory(&self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()
    }
}

pub fn processes() -> impl Iterator<Item = Entry> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name comes before, in brackets, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().take(4).collect();
        let [state, parent, _group, session] = fields[..] else { return None };
        let (parent, session) = (Pid::from_raw(parent.parse().ok()?), Pid::from_raw(session.parse().ok()?));
        (state != "Z").then_some(Entry { pid, parent, session })
    })
}

/// This very program, even after an upgrade has replaced its file.
pub fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Keeps other processes of our account out of our environment and memory.
pub fn hide_memory() -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    Ok(())
}

/// Makes this process the parent of any descendant that loses its own, and names it for `ps`.
pub fn become_supervisor() -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_child_subreaper(true)?;
        nix::sys::prctl::set_name(c"gha-supervisor")?;
    }
    Ok(())
}
