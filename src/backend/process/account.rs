//! The account that runners run as.

use anyhow::{Context as _, Result, ensure};
use nix::unistd::{User, getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::model::Account;

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

impl Identity {
    pub fn look_up(account: &Account) -> Result<Self> {
        let of = |user: User| Self { name: user.name, uid: user.uid.into(), gid: user.gid.into() };
        let mut identity = match account {
            Account::Name(name) => of(User::from_name(name)?
                .with_context(|| format!("`user` of [process]: this host has no account named {name:?}"))?),
            Account::Id(uid) => {
                let entry = User::from_uid((*uid).into()).ok().flatten();
                entry.map_or(Self { name: uid.to_string(), uid: *uid, gid: *uid }, of)
            }
        };
        // Capabilities would do for the switch too, but only root loses its own by making it.
        if !geteuid().is_root() {
            ensure!(
                identity.uid == geteuid().as_raw(),
                "`user` of [process] is {account}, and only root can start processes as another account"
            );
            identity.gid = getegid().into();
        }
        Ok(identity)
    }
}
