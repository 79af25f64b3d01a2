//! How much of a cluster runners take, and may take.

use std::{collections::BTreeMap, fmt, ops};

use super::{Pool, Pools};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Runners,
    /// In thousandths of a core.
    Cpu,
    /// In bytes.
    Memory,
    Gpus,
}

impl Resource {
    pub const ALL: [Self; 4] = [Self::Runners, Self::Cpu, Self::Memory, Self::Gpus];
}

/// Its key in `[limits]`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["runners", "cpu", "memory", "gpus"][*self as usize])
    }
}

/// An amount of each resource. Sums saturate, so that `u64::MAX` can stand for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size(pub [u64; Resource::ALL.len()]);

impl Size {
    pub const UNLIMITED: Self = Self([u64::MAX; _]);

    /// The larger amount of each resource.
    pub fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|at| combine(self.0[at], other.0[at])))
    }
}

impl ops::Index<Resource> for Size {
    type Output = u64;

    fn index(&self, resource: Resource) -> &u64 {
        &self.0[resource as usize]
    }
}

impl ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl ops::Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl ops::Mul<usize> for Size {
    type Output = Self;

    fn mul(self, count: usize) -> Self {
        Self(self.0.map(|amount| amount.saturating_mul(count as u64)))
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), ops::Add::add)
    }
}

/// What holds across all pools.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub total: Size,
    /// The most runners for one repository's jobs, unless `repositories` says otherwise.
    pub per_repository: usize,
    /// By `owner/name`, in lower case.
    pub repositories: BTreeMap<String, usize>,
}

impl Limits {
    pub const NONE: Self =
        Self { total: Size::UNLIMITED, per_repository: usize::MAX, repositories: BTreeMap::new() };

    pub fn for_repository(&self, name: &str) -> usize {
        self.repositories.get(&name.to_lowercase()).copied().unwrap_or(self.per_repository)
    }

    /// What `pool` could take if the other `pools` took only their reserves.
    pub fn room_for(&self, pool: &Pool, pools: &Pools) -> Size {
        self.total - (pools.reserved() - pool.reserve)
    }

    /// How many of its smallest runners that room holds, and for lack of what, if they are fewer than its `max`.
    pub fn ceiling(&self, pool: &Pool, pools: &Pools) -> Option<(usize, Resource)> {
        let room = self.room_for(pool, pools);
        let held = |size: Size| {
            Resource::ALL.into_iter().filter_map(|it| Some((room[it].checked_div(size[it])?, it))).min()
        };
        let (most, resource) = pool.shapes.values().filter_map(|shape| held(shape.size)).max()?;
        Some((most.try_into().ok().filter(|most| *most < pool.max)?, resource))
    }
}

/// What a runner's own container uses, or has reserved.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub millicores: u64,
    /// In bytes, without the file cache.
    pub memory: u64,
}

impl Usage {
    pub fn max(self, other: Self) -> Self {
        Self { millicores: self.millicores.max(other.millicores), memory: self.memory.max(other.memory) }
    }
}
