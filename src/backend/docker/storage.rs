//! A runner's own volumes: scratch space, shared space, and one that holds its files.
//!
//! Docker makes a volume root's alone, and cannot copy a file into a read-only root. So all of them
//! are filled through the base container, and each file is then bound from its volume.

use std::{collections::BTreeSet, io};

use bollard::models::{Mount, MountType, MountVolumeOptions};
use tar::{Builder, EntryType, Header};

use crate::{
    backend::files_of,
    model::{Account, Container, Delivery, MountSource},
};

/// Where the base container has the volumes, without the leading slash.
const STAGE: &str = "gha-dispatcher";

pub struct Storage {
    runner: String,
    fs_group: Option<u32>,
    pub volumes: BTreeSet<String>,
    archive: Builder<Vec<u8>>,
}

/// A file in the volume of [`Storage::files_volume`].
pub struct StoredFile {
    name: String,
    target: String,
}

impl StoredFile {
    /// `volume` is the place of the files' volume on the host.
    pub fn mount(&self, volume: &str) -> Mount {
        Mount {
            typ: Some(MountType::BIND),
            source: Some(format!("{volume}/{}", self.name)),
            target: Some(self.target.clone()),
            read_only: Some(true),
            ..Mount::default()
        }
    }
}

impl Storage {
    pub fn new(runner: &str, fs_group: Option<u32>) -> Self {
        Self { runner: runner.into(), fs_group, volumes: BTreeSet::new(), archive: Builder::new(Vec::new()) }
    }

    pub fn files_volume(&self) -> String {
        format!("{}_files", self.runner)
    }

    /// Provides for the container's scratch and shared space, and returns the mounts of it.
    pub fn add_space(&mut self, container: &Container) -> io::Result<Vec<Mount>> {
        let mut mounts = Vec::new();
        for (index, mount) in container.mounts.iter().enumerate() {
            let volume = match &mount.source {
                MountSource::Scratch => format!("{}-{}_{index}", self.runner, container.name),
                MountSource::Shared(name) => format!("{}-{name}", self.runner),
                _ => continue,
            };
            if self.volumes.insert(volume.clone()) {
                let mode = if self.fs_group.is_some() { 0o2777 } else { 0o777 };
                let mut header = header(EntryType::Directory, mode, None, self.fs_group);
                self.archive.append_data(&mut header, format!("{STAGE}/{volume}"), io::empty())?;
            }
            mounts.push(Mount { read_only: Some(mount.read_only), ..volume_mount(&volume, &mount.path) });
        }
        Ok(mounts)
    }

    pub fn add_files(&mut self, container: &Container, secrets: &[Delivery]) -> io::Result<Vec<StoredFile>> {
        let id =
            |account: &Option<Account>| if let Some(Account::Id(id)) = account { Some(*id) } else { None };
        let mut stored = Vec::new();
        for (path, mode, content) in files_of(container, secrets) {
            let (volume, name) = (self.files_volume(), format!("{}_{}", container.name, stored.len()));
            let group = self.fs_group.or(id(&container.group));
            let mut header = header(EntryType::Regular, mode, id(&container.user), group);
            header.set_size(content.len() as u64);
            self.archive.append_data(&mut header, format!("{STAGE}/{volume}/{name}"), content.as_bytes())?;
            self.volumes.insert(volume);
            stored.push(StoredFile { name, target: path.into() });
        }
        Ok(stored)
    }

    /// The base container's mounts.
    pub fn stage(&self) -> Vec<Mount> {
        self.volumes.iter().map(|volume| volume_mount(volume, &format!("/{STAGE}/{volume}"))).collect()
    }

    /// To be unpacked at the base container's root.
    pub fn into_archive(self) -> io::Result<Vec<u8>> {
        self.archive.into_inner()
    }
}

fn header(kind: EntryType, mode: u32, user: Option<u32>, group: Option<u32>) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(user.unwrap_or(0).into());
    header.set_gid(group.unwrap_or(0).into());
    header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    header.set_size(0);
    header
}

fn volume_mount(volume: &str, target: &str) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume.into()),
        target: Some(target.into()),
        // Or Docker would fill it from the image, and take the owner and mode from there too.
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
        ..Mount::default()
    }
}
