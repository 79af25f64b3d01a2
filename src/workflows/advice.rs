//! What to change when no pool serves a job's `runs-on`, for `lint` and `why` alike.

use crate::model::{Misfit, NoFit};

pub fn mend_labels(NoFit { nearest, misfit, is_foreign }: &NoFit) -> String {
    match misfit {
        Misfit::NoLabels => "give the job labels in `runs-on`".into(),
        _ if *is_foreign => "correct the job's `runs-on`, or add a pool with these labels".into(),
        Misfit::NotOffered(label) => {
            format!("correct the job's `runs-on`, or add `{label}` to `pools.{nearest}.labels`")
        }
        Misfit::UnsafeValue(_) => "change that value in the job's `runs-on`".into(),
        Misfit::TwoPicks(..) => "keep only one of the two in the job's `runs-on`".into(),
        Misfit::NotAsked(label) => {
            format!("add `{label}` to the job's `runs-on`, or move it from the pool's `require` to `labels`")
        }
        Misfit::TooManyLabels => "take labels from the job's `runs-on`, or from the pool".into(),
    }
}
